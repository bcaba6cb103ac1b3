"""Scores a service on one topic. Each reply and verdict is saved as it arrives, so it resumes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from tenacity import Retrying, retry_if_exception, wait_fixed

from audition.base.errors import AuditionError, PlatformError
from audition.records import JudgedReply, Score
from audition.registry import Registry
from audition.registry.follow_ups import FollowUpLease
from audition.registry.replies import Saved
from audition.runtime.caller import ServiceCaller
from audition.scoring.batches import StopSignal, for_each
from audition.scoring.judging import Case, Judge, Verdict
from audition.scoring.shares import tally, why_enough
from audition.scoring.topic import Topic

BATCH = 8

_REPLY_SECONDS = 600
_PAUSE_SECONDS = 1
_EMPTY = Verdict("The reply is empty.", passed=False, rating=0)


@dataclass(frozen=True)
class Plan:
    samples: int | None
    """How many replies are wanted, or None for the whole set."""
    interval_width: float
    concurrency: int


class Evaluator:
    def __init__(
        self,
        registry: Registry,
        turn: FollowUpLease,
        service: ServiceCaller,
        topic: Topic,
        judge: Judge,
        plan: Plan,
        give_way: Callable[[], object] = lambda: None,
    ) -> None:
        """`give_way` is called before each batch, and may wait for others to finish."""
        self._registry, self._turn, self._service = registry, turn, service
        self._topic, self._judge, self._plan, self._give_way = topic, judge, plan, give_way
        self._wanted = plan.samples or len(topic.conversations)
        self._judged_by = hashlib.sha256(f"{judge.name} {judge.method}".encode()).hexdigest()[:16]
        saved = registry.replies.saved(turn.submission_id, topic.name)
        self._saved = {key: saved[key] for key in topic.conversations if key in saved}

    def run(self) -> tuple[Score, str]:
        """Return the finished score, and why no more replies were asked for."""
        earlier = self._registry.records.get(self._turn.submission_id).scores.get(self._topic.name)
        batch_size = max(BATCH, self._plan.concurrency)
        owed = [key for key in self._saved if not self._has_verdict(key)]
        for start in range(0, len(owed), batch_size):
            self._judge_replies(owed[start : start + batch_size])
        unasked = (key for key in self._topic.conversations if key not in self._saved)
        while True:
            score = self._score()
            why = why_enough(score, self._wanted, self._plan.interval_width, self._topic.floor)
            if why:
                break
            # A finished score stays, or a model that passed its floor would lose voters meanwhile.
            if score.samples and not (earlier and earlier.finished):
                self._publish(score)
            self._refuse_a_useless_judge(score, at_least=BATCH)
            progress = f"{self._topic.name}, {score.samples} of {self._wanted} replies"
            self._registry.follow_ups.report(self._turn, progress)
            missing = self._wanted - score.samples
            batch = list(islice(unasked, missing if 0 < missing < batch_size else batch_size))
            if not batch:
                why = "the set has no more conversations"
                break
            self._give_way()
            for_each(batch, self._ask, self._plan.concurrency)
            self._judge_replies(batch)
        self._refuse_a_useless_judge(score, at_least=1)
        score = score.model_copy(update={"finished": True})
        self._publish(score)
        return score, why

    def _ask(self, key: str, giving_up: StopSignal) -> None:
        request, pause = self._topic.conversations[key], wait_fixed(_PAUSE_SECONDS)
        retrying = Retrying(
            giving_up.sleep, wait=pause, retry=retry_if_exception(self._is_overload)
        )
        reply = retrying(self._service.chat, request, _REPLY_SECONDS, background=True)
        answered = JudgedReply(
            topic=self._topic.name,
            bot_name=request.bot_name,
            message=request.chat_history[-1].message if request.chat_history else "",
            reply=reply.model_output.strip(),
        )
        self._save(key, Saved(answered))

    def _is_overload(self, error: BaseException) -> bool:
        self._registry.follow_ups.check(self._turn)  # A deactivation is no failure.
        return isinstance(error, AuditionError) and error.code == "overloaded"

    def _judge_replies(self, keys: Sequence[str]) -> None:
        spoken = []
        for key in keys:
            case = Case(key, self._topic.conversations[key], self._saved[key].reply.reply)
            if case.reply:
                spoken.append(case)
            else:
                self._keep(case, _EMPTY)
        if spoken:
            self._give_way()
            self._judge.judge(spoken, self._keep)

    def _keep(self, case: Case, verdict: Verdict) -> None:
        judged = self._saved[case.key].reply.model_copy(update=vars(verdict))
        self._save(case.key, Saved(judged, self._judged_by))

    def _save(self, key: str, saved: Saved) -> None:
        self._registry.replies.save(self._turn, key, saved)
        self._saved[key] = saved

    def _has_verdict(self, key: str) -> bool:
        saved = self._saved[key]
        return saved.judged_by == self._judged_by and saved.reply.passed is not None

    def _score(self) -> Score:
        replies = [self._saved[key].reply for key in sorted(self._saved)]
        return tally(replies, self._judge.name, self._judge.caption)

    def _publish(self, score: Score) -> None:
        self._registry.results.save(self._turn, "scores", score, key=self._topic.name)

    def _refuse_a_useless_judge(self, score: Score, at_least: int) -> None:
        if score.unreadable >= at_least and score.unreadable > score.samples - score.empty:
            unread = (s.reply for s in self._saved.values() if s.reply.passed is None)
            example = next(reply.reason for reply in unread if reply.reason)
            raise unreadable(self._topic.name, score, f"One of them: {example.rstrip('.')}.")


def unreadable(topic: str, score: Score, remark: str) -> PlatformError:
    verdicts = score.unreadable + score.samples - score.empty
    return PlatformError(
        "judge_unreadable",
        f"On {topic}, {score.unreadable} of the {verdicts} verdicts of "
        f"{score.judge} could not be read. {remark}",
        "The operator should mend the judge. Then evaluate again: the replies are kept.",
    )
