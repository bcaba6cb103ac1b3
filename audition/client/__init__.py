"""Audition from Python. The CLI is a thin layer over this."""

import builtins
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

from audition.base.errors import RefusedError, TransientError
from audition.client.arena import ArenaVerbs
from audition.client.backups import BackupVerbs
from audition.client.channels import ChannelVerbs
from audition.client.chatting import ChatVerbs
from audition.client.checking import CheckVerbs
from audition.client.gateway import GatewayBackend
from audition.client.operating import OperatingVerbs
from audition.client.settings import SettingsVerbs
from audition.client.verbs import Subject, id_of
from audition.operations import follow_ups, naming, reading, stopping, submitting
from audition.operations.backend import Backend
from audition.operations.context import Context
from audition.operations.waiting import OnUpdate, Waiter
from audition.records import (
    Cancellable,
    FollowUpName,
    JudgedReply,
    LogEntry,
    Record,
    Records,
)
from audition.records.finetune import Finetuned
from audition.records.names import SubmissionName
from audition.records.runs import Started, StartedFollowUp
from audition.records.services import Services
from audition.records.submission import ListedSubmission
from audition.records.timeline import RunTimeline
from audition.submission import Source, Submission

if TYPE_CHECKING:
    from audition.training.reading import FinetuneSource

logger = logging.getLogger(__name__)


class Client(
    CheckVerbs, ChatVerbs, ChannelVerbs, ArenaVerbs, OperatingVerbs, SettingsVerbs, BackupVerbs
):
    """Audition's verbs, as blocking calls. They need no event loop, so they work in a notebook.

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
        super().__init__(_backend(url, key, home))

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
        submission = self._read(source, changes)
        return self._call(submitting.submit, submission, follow_ups, hub_token, idempotency_key)

    def sweep(
        self,
        source: Source,
        vary: Mapping[str, Any],
        *,
        follow_ups: bool = True,
        hub_token: str | None = None,
        idempotency_key: str | None = None,
        **changes: Any,
    ) -> Records:
        """Submit each combination of values, as in `vary={"temperature": [0.7, 1.0]}`.

        Up to 64 are checked first, and if one is refused, none is submitted. `wait` follows each.
        """
        values = {name: _several(name, given) for name, given in dict(vary or {}).items()}
        submission = self._read(source, changes)
        return Records(
            self._call(submitting.sweep, submission, values, follow_ups, hub_token, idempotency_key)
        )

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
        return self._call(
            submitting.resubmit, id_of(subject), changes, follow_ups, hub_token, idempotency_key
        )

    def redeploy(self, subject: Subject, *, follow_ups: bool | None = None) -> Record:
        """Start the service again, on the same commit. Left out, `follow_ups` is as before."""
        return self._call(submitting.redeploy, id_of(subject), follow_ups)

    def wait(
        self,
        subject: Subject,
        timeout: float | None = None,
        *,
        on_update: OnUpdate | None = None,
    ) -> Record:
        """Wait for a submission to leave `pending`. A failed deploy is returned, not raised.

        `on_update` is given the record at each poll. At the timeout, `TimeoutError` is raised.
        """
        self.show(subject)  # A wrong id or address fails at once, and is not taken for an outage.
        return Waiter(self._backend, timeout, on_update).while_pending(id_of(subject))

    def cancel(self, subject: Subject, flow: Cancellable = "deploy") -> Record:
        """Stop its deploy, or its `evaluate` or `profile`, if under way. Returns when done."""
        if flow not in get_args(Cancellable):
            fix = f"Use one of {', '.join(get_args(Cancellable))}."
            raise RefusedError("invalid_field", f"{flow!r:.80} cannot be cancelled.", fix)
        run_id = self._call(stopping.cancel, id_of(subject), flow).flow_run_id
        if run_id is None:
            return self.show(subject)
        if flow == "deploy":
            return self.wait(subject)
        return Waiter(self._backend).until_followed_up(id_of(subject), flow, run_id)

    def deactivate(self, subject: Subject, reason: str = "deactivated") -> Record:
        """Stop serving the model, and keep its artifacts. Returns when that is done."""
        before = self.show(subject)
        started = self._call(stopping.deactivate, id_of(subject), reason)
        try:
            return self._stopped("deactivate", started)
        except TransientError as error:
            if error.code == "run_failed":
                stopping.refuse_if_overtaken(before, self.show(subject))
            raise

    def teardown(self, subject: Subject, reason: str = "teardown") -> Record:
        """Remove the service and the artifacts that nobody else uses. Returns when done."""
        return self._stopped("teardown", self._call(stopping.teardown, id_of(subject), reason))

    def evaluate(
        self,
        subject: Subject,
        samples: int | None = None,
        *,
        topics: Sequence[str] | None = None,
        fresh: bool = False,
        wait: bool = True,
        on_update: OnUpdate | None = None,
    ) -> Record:
        """Score a deployed model, carrying on from the replies that are saved unless `fresh`."""
        names = [topics] if isinstance(topics, str) else list(topics or ())
        started = self._call(follow_ups.evaluate, id_of(subject), samples, names, fresh)
        return self._measured("evaluate", started, wait, on_update)

    def profile(
        self, subject: Subject, *, wait: bool = True, on_update: OnUpdate | None = None
    ) -> Record:
        """Measure what load a deployed model holds, on a second service."""
        started = self._call(follow_ups.profile, id_of(subject))
        return self._measured("profile", started, wait, on_update)

    def finetune(
        self,
        source: "FinetuneSource",
        *,
        follow_ups: bool = True,
        resume: str | None = None,
        wait: bool = True,
        on_line: Callable[[str], None] | None = None,
    ) -> Finetuned:
        """Fine-tune as a file or a dict of fields says. A run that has failed is returned.

        `resume` is the `name` of an unfinished one. With `submit`, the deploy has been started
        when this returns, and `wait(result)` follows it.
        """
        from audition.operations.finetuning import start_finetune

        started = self._call(start_finetune, source, follow_ups, resume)
        return self.follow_finetune(started, on_line) if wait else started

    def follow_finetune(
        self, started: Finetuned, on_line: Callable[[str], None] | None = None
    ) -> Finetuned:
        """Wait for a fine-tune's result, giving each line of its progress to `on_line`."""
        from audition.operations.finetuning import follow_finetune

        return self._call(follow_finetune, started.flow_run_id, on_line)

    def cancel_finetune(self, started: Finetuned | str) -> Finetuned:
        """Stop a fine-tune's run and its job, given its record, its name or its run's id."""
        from audition.operations.finetuning import cancel_finetune

        name = started if isinstance(started, str) else started.flow_run_id
        return self._call(cancel_finetune, name)

    def replies(self, subject: Subject, topic: str | None = None) -> builtins.list[JudgedReply]:
        """Get the replies behind a model's scores, lowest first."""
        return self._call(reading.replies, id_of(subject), topic)

    def show(self, subject: Subject) -> Record:
        """Get a submission's record."""
        return self._call(reading.show, id_of(subject))

    def list(
        self,
        status: str | None = None,
        developer: str | None = None,
        error: str | None = None,
        *,
        torndown: bool = False,
    ) -> Records:
        """List the submissions, oldest first. `pandas.DataFrame` makes a table of them.

        Torn-down ones are left out, unless `torndown` or `status` asks for them.
        """
        return Records(self._call(reading.list_models, status, developer, error, torndown))

    def list_briefly(
        self,
        status: str | None = None,
        developer: str | None = None,
        error: str | None = None,
        *,
        torndown: bool = False,
    ) -> builtins.list[ListedSubmission]:
        """List the same submissions, much sooner, with only the fields that a table shows."""
        return self._call(reading.list_briefly, status, developer, error, torndown)

    def names(self) -> builtins.list[SubmissionName]:
        """List every submission's id, `model_name` and status, oldest first."""
        return self._call(naming.names)

    def resolve(self, name: str, *, strict: bool = False) -> str:
        """Get the id that a unique prefix or `model_name` stands for. Other verbs take only ids.

        With `strict`, which is for stopping a model, only an exact id wins over another match.
        """
        return self._call(naming.resolve, name, strict).submission_id

    def logs(self, subject: Subject) -> builtins.list[LogEntry]:
        """Get a submission's log, oldest first."""
        return self._call(reading.logs, id_of(subject))

    def timeline(self, subject: Subject) -> builtins.list[RunTimeline]:
        """Get a submission's runs with the times of their stages, oldest first."""
        return self._call(reading.timeline, id_of(subject))

    def services(self) -> Services:
        """List the services, each with its state and the submissions that share it."""
        return Services(self._call(reading.services))

    def _read(self, source: Source, changes: Mapping[str, Any]) -> Submission:
        parsed = self._parsed(source, changes)
        for note in parsed.notes:
            logger.warning(note)
        return parsed.submission

    def _stopped(self, flow: str, started: Started) -> Record:
        if started.flow_run_id:
            Waiter(self._backend).until_run_succeeds(
                started.submission_id, flow, started.flow_run_id
            )
        return self.show(started)

    def _measured(
        self, flow: FollowUpName, started: StartedFollowUp, wait: bool, on_update: OnUpdate | None
    ) -> Record:
        if not wait:
            return self.show(started)
        waiter = Waiter(self._backend, on_update=on_update)
        return waiter.until_followed_up(started.submission_id, flow, started.started_run_id)


def _backend(url: str | None, key: str | None, home: str | os.PathLike[str] | None) -> Backend:
    gateway_url = url or os.environ.get("AUDITION_GATEWAY_URL")
    if gateway_url and home is None:
        return GatewayBackend(gateway_url, key or os.environ.get("AUDITION_API_KEY") or "")
    if url or key:
        raise RefusedError(
            "usage",
            "A client takes either a gateway's address with a key, or a home.",
            "Write Client(url, key), or Client(home=...).",
        )
    return Context.of_operator(home)


def _several(field: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise RefusedError(
            "invalid_field",
            f"`vary` has {values!r:.80} for {field!r:.80}, which is not a list.",
            'Give a list of values for each field, as in {"temperature": [0.7, 1.0]}.',
        )
    return list(values)
