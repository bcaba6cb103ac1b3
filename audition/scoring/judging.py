"""The interface between an evaluation and its judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from audition.prompting.chat import ChatRequest


@dataclass(frozen=True)
class Case:
    key: str
    request: ChatRequest
    reply: str


@dataclass(frozen=True)
class Verdict:
    """A judge's answer. If it could not be read, `passed` is None and `reason` quotes it."""

    reason: str
    passed: bool | None = None
    rating: float | None = None


Keep = Callable[[Case, Verdict], None]


class Judge(Protocol):
    """A judge of one topic."""

    @property
    def name(self) -> str: ...

    @property
    def caption(self) -> str:
        """What a passing reply is. Every key sees it, so it quotes no setting."""

    @property
    def method(self) -> str:
        """What decides its verdicts, beside its name. If either changes, it judges again."""

    def judge(self, cases: Sequence[Case], keep: Keep) -> None:
        """Hand each verdict to `keep` as it arrives, perhaps from another thread."""
