"""The client's verbs on a home: straight to its registry, its Prefect server and its services."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from audition.base.errors import RefusedError, TransientError
from audition.base.home import Home
from audition.embedded.control import Stack, StackInfo
from audition.operations.follow_ups import start_evaluation, start_profile
from audition.operations.submitting import Submitter, checked_status
from audition.operations.waiting import OnUpdate, Waiter
from audition.prompting.chat import ChatRequest, Reply
from audition.records import (
    Cancellable,
    CheckReport,
    FollowUpName,
    JudgedReply,
    LogEntry,
    Record,
    Records,
    Status,
)
from audition.records.keys import Key, NewKey
from audition.registry import Database, Registry
from audition.registry.keys import checked_owner, key_not_found
from audition.registry.ownership import not_found
from audition.registry.submissions import caller
from audition.submission import Source, read_source

if TYPE_CHECKING:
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

logger = logging.getLogger(__name__)


class Local:
    def __init__(self, home: str | os.PathLike[str] | None) -> None:
        self._home = Home.locate(home)
        self._home.make_private()
        self._registry = Registry(Database.of(self._home))
        self._stack = Stack(self._home, self._registry)

    def check(self, source: Source, changes: dict[str, Any]) -> CheckReport:
        from audition.operations.checking import check

        return check(source, changes, self._home, self._stack)

    def deploy(
        self,
        source: Source,
        changes: Mapping[str, Any],
        follow_ups: bool,
        hub_token: str | None,
        idempotency_key: str | None,
        *,
        remote: bool = False,
    ) -> Record:
        parsed = read_source(source, changes, hub_only=remote)
        for note in parsed.notes:
            logger.warning(note)
        return self._submitter(remote).submit(
            parsed.submission,
            follow_ups=follow_ups,
            hub_token=hub_token,
            idempotency_key=idempotency_key,
        )

    def resubmit(
        self,
        submission_id: str,
        changes: Mapping[str, Any],
        follow_ups: bool,
        hub_token: str | None,
        idempotency_key: str | None,
    ) -> Record:
        changes = {"developer_uid": self.show(submission_id).developer_uid, **changes}
        submission = self._registry.submissions.submitted(submission_id)
        # A developer chose its repos, so it gains no rights by the operator's hand.
        remote = self._registry.submissions.is_remote(submission_id)
        return self.deploy(
            submission, changes, follow_ups, hub_token, idempotency_key, remote=remote
        )

    def redeploy(self, submission_id: str) -> Record:
        return self._submitter().redeploy(self.show(submission_id).submission_id)

    def wait(self, submission_id: str, timeout: float | None, on_update: OnUpdate | None) -> Record:
        self.show(submission_id)
        return Waiter(self._stack, self._registry, timeout).until_settled(submission_id, on_update)

    def stop(self, flow: str, submission_id: str, reason: str) -> Record:
        if run_id := self._submitter().stop(flow, self.show(submission_id), reason):
            waiter = Waiter(self._stack, self._registry, None)
            waiter.until_finished(submission_id, run_id).require_completed(flow, submission_id)
        return self.show(submission_id)

    def cancel(self, submission_id: str, flow: Cancellable) -> Record:
        if not (run_id := self._submitter().cancel(self.show(submission_id), flow)):
            return self.show(submission_id)
        if flow == "deploy":
            return self.wait(submission_id, None, None)
        return self._follow(submission_id, flow, run_id, True, None)

    def evaluate(
        self,
        submission_id: str,
        samples: int | None,
        topics: Sequence[str] | None,
        fresh: bool,
        wait: bool,
        on_update: OnUpdate | None,
    ) -> Record:
        record = self.show(submission_id)
        run_id = start_evaluation(self._stack, self._registry, record, samples, topics, fresh)
        return self._follow(submission_id, "evaluate", run_id, wait, on_update)

    def profile(self, submission_id: str, wait: bool, on_update: OnUpdate | None) -> Record:
        run_id = start_profile(self._stack, self._registry, self.show(submission_id))
        return self._follow(submission_id, "profile", run_id, wait, on_update)

    def finetune(
        self, source: "FinetuneSource", follow_ups: bool, resume: str | None
    ) -> "Finetuned":
        from audition.operations.finetuning import start_finetune
        from audition.records.finetune import Finetuned

        return Finetuned(flow_run_id=start_finetune(self._stack, source, follow_ups, resume))

    def follow_finetune(self, run_id: str, on_line: Callable[[str], None] | None) -> "Finetuned":
        from audition.operations.finetuning import follow_finetune

        return follow_finetune(self._stack, self._registry, run_id, on_line)

    def cancel_finetune(self, name: str) -> str:
        from audition.operations.finetuning import cancel_finetune

        return cancel_finetune(self._stack, name.strip())

    def replies(self, submission_id: str, topic: str | None) -> list[JudgedReply]:
        return self._registry.replies.judged(self.show(submission_id).submission_id, topic)

    def show(self, submission_id: str) -> Record:
        if not self._has_registry():
            raise not_found(None, submission_id)
        return self._registry.records.get(submission_id)

    def find(self, status: str | None, developer: str | None, error: str | None) -> Records:
        wanted = checked_status(status)
        if not self._can_read():
            return Records()
        return self._registry.records.find(status=wanted, developer=developer, error=error)

    def logs(self, submission_id: str) -> list[LogEntry]:
        return self._registry.journal.entries(self.show(submission_id).submission_id)

    def chat(self, submission_id: str, request: ChatRequest, timeout: float) -> Reply:
        from audition.runtime.caller import ServiceCaller

        with ServiceCaller(self.show(submission_id).serving_endpoint(), submission_id) as service:
            return service.chat(request, timeout)

    def leaderboard(self) -> "Standings":
        from audition.arena.leaderboard import leaderboard
        from audition.records.arena import Standings

        return leaderboard(self._registry) if self._can_read() else Standings()

    def import_votes(self, path: Path) -> "VoteImport":
        from audition.operations.arena import import_votes

        return import_votes(self._created_registry(), path)

    def vote_imports(self) -> "list[ImportedFile]":
        from audition.arena.imports import imported_files

        return imported_files(self._registry) if self._can_read() else []

    def unimport_votes(self, import_id: int | str) -> "VoteRemoval":
        from audition.arena.imports import import_not_found, unimport

        if not self._can_read():
            raise import_not_found(import_id)
        return unimport(self._registry, import_id)

    def export_votes(self, path: Path, replace: bool) -> "VoteExport":
        from audition.arena.exports import export_pairs

        registry = self._registry if self._can_read() else None
        return export_pairs(registry, path.expanduser().resolve(), replace=replace)

    def auto_deactivate(self, dry_run: bool) -> "Decision":
        from audition.operations.arena import auto_deactivate

        return auto_deactivate(self._stack, self._registry, dry_run=dry_run)

    def reconcile(self, dry_run: bool, wait: bool) -> "Reconciliation":
        from audition.operations.reconciling import reconcile

        return reconcile(self._home, self._stack, self._registry, dry_run=dry_run, wait=wait)

    def doctor(self) -> "Diagnosis":
        from audition.operations.doctor import diagnose

        return diagnose(self._stack, self._registry)

    def create_key(self, name: str, role: str) -> NewKey:
        name, role = checked_owner(name, role)
        key = self._created_registry().keys.create(name, role)
        # In the fragment, which a browser sends to no server and so into no log.
        link = (url := self.gateway_url) and f"{url}/sign-in#key={key.key}"
        return key.model_copy(update={"sign_in_url": link})

    def keys(self) -> list[Key]:
        return self._registry.keys.list() if self._can_read() else []

    def revoke_key(self, key_id: str) -> Key:
        if not self._can_read():
            raise key_not_found()
        return self._registry.keys.revoke(key_id)

    def up(self) -> StackInfo:
        from audition.runtime.caller import ServiceCaller

        api = self._stack.start(reconcile=False)
        gateway_url = self._stack.start_gateway(api)
        restarted = []
        for record in self.find(Status.DEPLOYED, None, None):
            if record.placement:  # On a cluster, which restarts it, and may be out of reach.
                continue
            with ServiceCaller(record.serving_endpoint(), record.submission_id) as service:
                if service.is_ready(timeout=10):
                    continue
            # One at a time: side by side, they would slow each other's stress checks.
            logger.info("Bringing %s back", record.submission_id)
            with suppress(RefusedError):  # A scheduled reconcile may have seen to it just now.
                self.redeploy(record.submission_id)
            restarted.append(self.wait(record.submission_id, None, None))
        if self._registry.records.counts():
            self._reconcile_on_start()
        return StackInfo(
            home=str(self._home.root),
            prefect_url=api.url.removesuffix("/api"),
            prefect_password=api.own_auth,
            prefect_api_url=api.url_with_password,
            gateway_url=gateway_url,
            restored=[r.submission_id for r in restarted if r.status == Status.DEPLOYED],
            not_restored=[r.submission_id for r in restarted if r.status != Status.DEPLOYED],
        )

    def down(self) -> StackInfo:
        return StackInfo(home=str(self._home.root), stopped_processes=self._stack.stop())

    @property
    def prefect_url(self) -> str | None:
        return api.url.removesuffix("/api") if (api := self._stack.api()) else None

    @property
    def gateway_url(self) -> str | None:
        return self._stack.gateway_url()

    def _reconcile_on_start(self) -> None:
        try:
            outcome = self.reconcile(dry_run=False, wait=False)
        except TransientError as error:  # The stack is up, and its schedule tries again.
            logger.warning("%s", error)
            return
        for row in outcome.rows():
            logger.info("Repaired: %s %s: %s", *row)

    def _submitter(self, remote: bool = False) -> Submitter:
        return Submitter(self._stack, self._registry, caller(), remote)

    def _follow(
        self,
        submission_id: str,
        flow: FollowUpName,
        run_id: str,
        wait: bool,
        on_update: OnUpdate | None,
    ) -> Record:
        if not wait:
            return self.show(submission_id)
        waiter = Waiter(self._stack, self._registry, None)
        return waiter.until_followed_up(submission_id, flow, run_id, on_update)

    def _has_registry(self) -> bool:
        if self._registry.database.revision() is None:
            return False
        self._registry.database.prepare()
        return True

    def _can_read(self) -> bool:
        with suppress(TransientError):  # Reading needs no server.
            self._stack.refuse_the_wrong_registry()
        return self._has_registry()

    def _created_registry(self) -> Registry:
        if not self._can_read():
            if self._registry.database.is_file:
                self._home.create()
            self._registry.database.prepare()
        return self._registry
