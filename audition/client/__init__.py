"""Audition from Python. The CLI is a thin layer over this."""

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from audition.base.errors import RefusedError
from audition.inputs.document import read_fields
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Cancellable, CheckReport, JudgedReply, LogEntry, Record, Records
from audition.records.keys import Key, NewKey
from audition.submission import Source

if TYPE_CHECKING:
    from audition.client.local import Local
    from audition.client.remote import Remote
    from audition.embedded.control import StackInfo
    from audition.operations.waiting import OnUpdate
    from audition.records.arena import (
        Decision,
        ImportedFile,
        Standings,
        VoteExport,
        VoteImport,
        VoteRemoval,
    )
    from audition.records.finetune import Finetuned
    from audition.records.upkeep import Diagnosis, Reconciliation
    from audition.training.reading import FinetuneSource

Subject = str | Mapping[str, Any]
"""A submission's id, or its record."""


class Client:
    """Plain blocking calls with no event loop of their own, so they work inside a notebook's.

    With a gateway's `url` and a `key` (or AUDITION_GATEWAY_URL and AUDITION_API_KEY), every call
    goes through that gateway. Otherwise it works on `home`, and a call that starts a run starts
    the embedded stack first, if it needs to.

    `deploy`, `resubmit` and `redeploy` return once the run is started; `wait` follows it. Errors
    are `AuditionError`s.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        self._side = _side(url, key, home)

    def check(self, source: Source, **changes: Any) -> CheckReport:
        """What a deploy's preflight would say, without downloading weights or registering."""
        return self._local("check").check(source, changes)

    def deploy(
        self,
        source: Source,
        *,
        follow_ups: bool = True,
        hub_token: str | None = None,
        idempotency_key: str | None = None,
        **changes: Any,
    ) -> Record:
        """Submit a repo id, a folder, a submission file or a dict of fields.

        Keywords override fields: `deploy("owner/name", quantization="w4", best_of=4)`. A
        `hub_token` is saved as your Secret block. The same `idempotency_key` gets the same record.
        """
        return self._side.deploy(source, changes, follow_ups, hub_token, idempotency_key)

    def resubmit(
        self,
        subject: Subject,
        *,
        follow_ups: bool = True,
        hub_token: str | None = None,
        idempotency_key: str | None = None,
        **changes: Any,
    ) -> Record:
        """Deploy the same settings as the next version, with the revision pinned afresh."""
        return self._side.resubmit(_id(subject), changes, follow_ups, hub_token, idempotency_key)

    def redeploy(self, subject: Subject) -> Record:
        """Start the service again, on the same commit."""
        return self._side.redeploy(_id(subject))

    def wait(
        self,
        subject: Subject,
        timeout: float | None = None,
        *,
        on_update: "OnUpdate | None" = None,
    ) -> Record:
        """The record once it has left `pending`. A failed deploy is returned, not raised."""
        return self._side.wait(_id(subject), timeout, on_update)

    def cancel(self, subject: Subject, flow: Cancellable = "deploy") -> Record:
        """Stop its deploy, or its `evaluate` or `profile`, if under way. Returns when done."""
        if flow not in get_args(Cancellable):
            fix = f"Use one of {', '.join(get_args(Cancellable))}."
            raise RefusedError("invalid_field", f"{flow!r:.80} cannot be cancelled.", fix)
        return self._side.cancel(_id(subject), flow)

    def deactivate(self, subject: Subject, reason: str = "deactivated") -> Record:
        """Stop the service and keep the artifacts. Returns when that is done."""
        return self._side.stop("deactivate", _id(subject), reason)

    def teardown(self, subject: Subject, reason: str = "teardown") -> Record:
        """Remove the service, and the artifacts that nobody else uses. Returns when done."""
        return self._side.stop("teardown", _id(subject), reason)

    def evaluate(
        self,
        subject: Subject,
        samples: int | None = None,
        *,
        topics: Sequence[str] | None = None,
        fresh: bool = False,
        wait: bool = True,
        on_update: "OnUpdate | None" = None,
    ) -> Record:
        """Score a deployed model, carrying on from the replies that are saved unless `fresh`."""
        return self._side.evaluate(_id(subject), samples, topics, fresh, wait, on_update)

    def profile(
        self, subject: Subject, *, wait: bool = True, on_update: "OnUpdate | None" = None
    ) -> Record:
        """Measure what load a deployed model holds, on a second service."""
        return self._side.profile(_id(subject), wait, on_update)

    def finetune(
        self,
        source: "FinetuneSource",
        *,
        follow_ups: bool = True,
        resume: str | None = None,
        wait: bool = True,
        on_line: Callable[[str], None] | None = None,
    ) -> "Finetuned":
        """Fine-tune as a file or a dict of fields says. A run that has failed is returned.

        `resume` is the `name` of an unfinished one. With `submit`, the deploy has been started
        when this returns, and `wait(result)` follows it.
        """
        started = self._local("finetune").finetune(source, follow_ups, resume)
        return self.follow_finetune(started, on_line) if wait else started

    def follow_finetune(
        self, started: "Finetuned", on_line: Callable[[str], None] | None = None
    ) -> "Finetuned":
        """The result, once its run has ended."""
        return self._local("finetune").follow_finetune(started.flow_run_id, on_line)

    def cancel_finetune(self, started: "Finetuned | str") -> "Finetuned":
        """Stop its run and its job, given the record, its name or its run's id."""
        local = self._local("finetune")
        run_id = local.cancel_finetune(started if isinstance(started, str) else started.flow_run_id)
        return local.follow_finetune(run_id, None)

    def replies(self, subject: Subject, topic: str | None = None) -> builtins.list[JudgedReply]:
        """The replies behind a model's scores, lowest first."""
        return self._side.replies(_id(subject), topic)

    def show(self, subject: Subject) -> Record:
        return self._side.show(_id(subject))

    def list(
        self, status: str | None = None, developer: str | None = None, error: str | None = None
    ) -> Records:
        """Oldest first. `pandas.DataFrame(client.list())` makes a table of them."""
        return self._side.find(status, developer, error)

    def logs(self, subject: Subject) -> builtins.list[LogEntry]:
        return self._side.logs(_id(subject))

    def chat(
        self,
        subject: Subject,
        message: str | None = None,
        *,
        request: ChatRequest | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> Reply:
        """Reply to `request` (fields or a file), with `fields` set and `message` added."""
        if isinstance(request, str | os.PathLike):
            request = read_fields(Path(request))
        given = request.given() if isinstance(request, ChatRequest) else request or {}
        chat = ChatRequest.checked({**given, **fields})
        if message is not None:
            chat = chat.followed_by(chat.user_name, message)
        return self._side.chat(_id(subject), chat, timeout)

    def leaderboard(self) -> "Standings":
        """The models by rating, best first."""
        return self._side.leaderboard()

    def import_votes(self, path: str | os.PathLike[str]) -> "VoteImport":
        """Add the votes in a CSV or JSONL file. A vote that is already here counts once."""
        return self._local("votes import").import_votes(Path(path))

    def vote_imports(self) -> "builtins.list[ImportedFile]":
        """The imported files, oldest first."""
        return self._local("votes imports").vote_imports()

    def unimport_votes(self, import_id: int | str) -> "VoteRemoval":
        """Take back an import. The votes that another import also holds stay."""
        return self._local("votes unimport").unimport_votes(import_id)

    def export_votes(self, path: str | os.PathLike[str], *, replace: bool = False) -> "VoteExport":
        """Write the battles that have a winner and their conversation as JSONL preference pairs.

        A file that exists is refused, unless `replace` is set.
        """
        return self._local("votes export").export_votes(Path(path), replace)

    def auto_deactivate(self, dry_run: bool = False) -> "Decision":
        """Apply the retirement policy now, or with `dry_run` only say what it would do."""
        return self._local("auto-deactivate").auto_deactivate(dry_run)

    def reconcile(self, dry_run: bool = False, *, wait: bool = True) -> "Reconciliation":
        """Repair what a crash has left. `wait` follows the deploys and teardowns that it starts."""
        return self._local("reconcile").reconcile(dry_run, wait)

    def doctor(self) -> "Diagnosis":
        """Check each configured service. A fault is returned, with its fix, and not raised."""
        return self._local("doctor").doctor()

    def create_key(self, name: str, role: str = "developer") -> NewKey:
        """A key for the gateway. It is in the result, and can never be read again."""
        return self._local("keys create").create_key(name, role)

    def keys(self) -> builtins.list[Key]:
        return self._local("keys list").keys()

    def revoke_key(self, key_id: str) -> Key:
        return self._local("keys revoke").revoke_key(key_id)

    def up(self) -> "StackInfo":
        """Start the stack and its gateway, bring back local services, and reconcile."""
        return self._local("up").up()

    def down(self) -> "StackInfo":
        """Stop every process of this home. Deployed models stay `deployed`, for `up` to restore."""
        return self._local("down").down()

    @property
    def prefect_url(self) -> str | None:
        """The address of the Prefect UI, if a server is running. A gateway does not tell."""
        return self._side.prefect_url

    @property
    def gateway_url(self) -> str | None:
        """The gateway that is in use, or this home's if it is running."""
        return self._side.gateway_url

    def _local(self, verb: str) -> "Local":
        from audition.client.remote import Remote

        if isinstance(self._side, Remote):
            raise RefusedError(
                "local_only",
                f"`{verb}` works only on an installation's own machine, not through a gateway.",
                "`deploy` runs the same checks. To check here, unset AUDITION_GATEWAY_URL."
                if verb == "check"
                else "Run it there, without AUDITION_GATEWAY_URL.",
            )
        return self._side


def _side(
    url: str | None, key: str | None, home: str | os.PathLike[str] | None
) -> "Local | Remote":
    if home is None and (url := url or os.environ.get("AUDITION_GATEWAY_URL")):
        from audition.client.remote import Remote

        return Remote(url, key or os.environ.get("AUDITION_API_KEY") or "")
    if url or key:
        raise RefusedError(
            "usage",
            "A client takes either a gateway's address with a key, or a home.",
            "Write Client(url, key), or Client(home=...).",
        )
    from audition.client.local import Local

    return Local(home)


def _id(subject: Subject) -> str:
    return str(subject.get("submission_id") if isinstance(subject, Mapping) else subject).strip()
