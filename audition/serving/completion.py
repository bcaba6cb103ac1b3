"""What an engine is to the server: it completes a prompt, and it knows where a reply ends."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeVar

from audition.errors import PermanentError
from audition.submission import GenerationParams

T = TypeVar("T")

# Below this, dividing by the temperature overflows, and the result is greedy anyway.
GREEDY_BELOW = 1e-5


@dataclass(frozen=True)
class Completion:
    text: str
    mean_log_probability: float
    tokens: int
    """How many were generated, with the one that ended it."""
    finish_reason: Literal["stop", "length"]


@dataclass(frozen=True)
class Ending:
    """When a reply is over."""

    decode: Callable[[Sequence[int]], str]
    stop_ids: Collection[int]
    stop_words: Sequence[str]

    def also_at(self, words: Sequence[str]) -> "Ending":
        return replace(self, stop_words=[*self.stop_words, *filter(None, words)])

    def completion(
        self, ids: list[int], log_probability: float, *, out_of_tokens: bool
    ) -> Completion | None:
        """The finished candidate, or None if it goes on."""
        if (text := self.reply(ids, out_of_tokens=out_of_tokens)) is None:
            return None
        was_cut = out_of_tokens and self.reply(ids, out_of_tokens=False) is None
        mean = log_probability / len(ids)
        return Completion(text, mean, len(ids), "length" if was_cut else "stop")

    def reply(self, ids: list[int], *, out_of_tokens: bool) -> str | None:
        """The finished reply, or None if it goes on. Words are sought in the decoded text."""
        ended = ids[-1] in self.stop_ids
        if not (ended or out_of_tokens or self.stop_words):
            return None
        text = self.decode(ids[:-1] if ended else ids)
        if found := [at for word in self.stop_words if (at := text.find(word)) >= 0]:
            return text[: min(found)]
        # The budget can run out between the bytes of one character.
        return text.rstrip("\ufffd") if ended or out_of_tokens else None


class Engine(Protocol):
    @property
    def alive(self) -> bool: ...

    def last_words(self) -> str:
        """What it said before it died, if anything."""

    async def complete(
        self,
        prompt: Sequence[int],
        params: GenerationParams,
        seed: int | None,
        stop: Sequence[str] = (),
        caller: str = "",
    ) -> list[Completion]:
        """`best_of` completions. Cancelling the call stops their generation.

        `stop` adds to the stop words. Only the same `caller`'s cached prompts are used.
        """

    async def compute(self, work: Callable[[], T]) -> T:
        """Run other torch work, one piece at a time."""

    def close(self) -> None: ...


def overflowed() -> PermanentError:
    return PermanentError(
        "weights_not_finite",
        "The model's outputs overflow to NaN or infinity.",
        "Training or merging diverged. Use an earlier checkpoint.",
    )
