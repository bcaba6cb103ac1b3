"""What an engine is to the server: it completes a prompt, and it knows where a reply ends."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from audition.errors import PermanentError
from audition.submission import GenerationParams

T = TypeVar("T")

# Below this, dividing by the temperature overflows, and the result is greedy anyway.
GREEDY_BELOW = 1e-5


@dataclass(frozen=True)
class Completion:
    text: str
    mean_log_probability: float


@dataclass(frozen=True)
class Ending:
    """When a reply is over."""

    decode: Callable[[Sequence[int]], str]
    stop_ids: Collection[int]
    stop_words: Sequence[str]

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
        self, prompt: Sequence[int], params: GenerationParams, seed: int | None
    ) -> list[Completion]:
        """`best_of` completions. Cancelling the call stops their generation."""

    async def compute(self, work: Callable[[], T]) -> T:
        """Run other torch work, one piece at a time."""

    def close(self) -> None: ...


def overflowed() -> PermanentError:
    return PermanentError(
        "weights_not_finite",
        "The model's outputs overflow to NaN or infinity.",
        "Training or merging diverged. Use an earlier checkpoint.",
    )
