"""The client's verbs that try a submission out without deploying it."""

from collections.abc import Mapping
from typing import Any

from audition.base.errors import RefusedError
from audition.characters.reading import CharacterSource
from audition.client.chats import ChatSource, read_chat
from audition.client.gateway import GatewayBackend
from audition.client.verbs import Verbs
from audition.operations import check_runs, drafting
from audition.operations.drafting import explaining_unread
from audition.operations.waiting import Waiter
from audition.prompting.chat import ChatRequest
from audition.records import CheckReport
from audition.records.checks import Preview
from audition.submission import Source, Submission, read_source
from audition.submission.reading import Parsed


class CheckVerbs(Verbs):
    def check(self, source: Source, *, hub_token: str | None = None, **changes: Any) -> CheckReport:
        """Run a deploy's preflight, without downloading weights or registering anything.

        A `hub_token` is used for this check alone.
        """
        try:
            parsed = self._parsed(source, changes)
            if isinstance(self._backend, GatewayBackend):
                _, report = self._checked_by_run(parsed.submission, hub_token)
            else:
                from audition.operations import checking

                report = self._call(checking.check, parsed.submission, hub_token)
        except RefusedError as error:
            return CheckReport.of_problems(error.problems)
        return report.model_copy(update={"notes": [*parsed.notes, *report.notes]})

    def preview(
        self,
        source: Source,
        message: str | None = None,
        *,
        request: ChatSource | None = None,
        character: CharacterSource | None = None,
        hub_token: str | None = None,
        **changes: Any,
    ) -> Preview:
        """Show the prompt that a deploy would build for `request`, with `message` added.

        It checks the repos first. Through a gateway, the prompt is not cut to its token budget.
        """
        parsed = self._parsed(source, changes)
        chat = read_chat(ChatRequest, request, {}, message, character)
        if isinstance(self._backend, GatewayBackend):
            found = self._previewed_by_gateway(parsed.submission, chat, hub_token)
        else:
            from audition.operations import checking

            found = self._call(checking.check_and_preview, parsed.submission, chat, hub_token)
        notes = list(dict.fromkeys([*parsed.notes, *found.notes]))
        return found.model_copy(update={"notes": notes})

    def _parsed(self, source: Source, changes: Mapping[str, Any]) -> Parsed:
        return read_source(source, changes, hub_only=isinstance(self._backend, GatewayBackend))

    def _checked_by_run(self, submission: Submission, token: str | None) -> tuple[str, CheckReport]:
        check_id = self._call(check_runs.start_check, submission, None, token).check_id
        waiter = Waiter(self._backend)
        report = waiter.until_found(lambda: self._call(check_runs.check_progress, check_id).report)
        return check_id, report

    def _previewed_by_gateway(
        self, submission: Submission, chat: ChatRequest, token: str | None
    ) -> Preview:
        check_id, report = self._checked_by_run(submission, token)
        with explaining_unread(report.problems):
            return self._call(
                drafting.preview_prompt, submission.model_dump(), chat.given(), check_id
            )
