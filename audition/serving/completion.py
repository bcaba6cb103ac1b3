"""The protocol of both engines, the completions that they return, and the rule that ends one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol, TypeVar

from audition.base.errors import PermanentError
from audition.prompting.sentences import whole_sentences
from audition.prompting.thinking import Markers, Thinking
from audition.submission import GenerationParams

T = TypeVar("T")

# Below this, dividing by the temperature overflows, and the result is greedy anyway.
GREEDY_BELOW = 1e-5


@dataclass(frozen=True)
class Thought:
    """A candidate that has finished thinking, or has to. Its reply is still to be generated."""

    ids: list[int]
    rest: str
    """What has to follow `ids` before the reply begins: the closer, if the model left it out."""
    cut_short: Markers | None = None
    """Its markers, if the model would have gone on thinking."""


@dataclass(frozen=True)
class Completion:
    text: str
    mean_log_probability: float
    tokens: int
    """The number of tokens generated, including the one that ended it."""
    finish_reason: Literal["stop", "length"]
    thought: Thought | None = None
    thinking_tokens: int = 0
    trimmed: bool = False


@dataclass(frozen=True)
class Ending:
    """The rule that says when a reply, or the thought before it, is over."""

    decode: Callable[[Sequence[int]], str]
    stop_ids: Collection[int]
    stop_words: Sequence[str]
    hidden: Mapping[int, str] = field(default_factory=dict)
    """The special tokens that end nothing, with their spelling. They are left out of the text."""
    thinking: Thinking = field(default_factory=Thinking)
    inside: Markers | None = None
    """The thought that the prompt has opened."""
    after_thought: bool = False
    thinking_tokens: int = 0
    reply_tokens: int | None = None
    """The reply's own token limit. The engine may be allowed more, in case the model thinks."""
    trims: bool = False
    """Whether `trimmed` cuts a reply back to a whole sentence."""
    begun: str = ""
    """The start of the reply, which is in the prompt."""
    byte_ids: Collection[int] = ()
    """The tokens that stand for one byte. A run of them is decoded as a whole, or not at all."""

    def also_at(self, words: Sequence[str]) -> "Ending":
        words = list(filter(None, words))
        if not words:
            return self
        hidden = {id_: s for id_, s in self.hidden.items() if not any(s in word for word in words)}
        return replace(self, stop_words=[*self.stop_words, *words], hidden=hidden)

    def continuing(self, begun: str) -> "Ending":
        """Return the rule for the rest of a reply, which also ends at a thought's marker."""
        openers = [markers.opener for markers in self.thinking.markers]
        ending = self.also_at([*openers, *(markers.closer for markers in self.thinking.own)])
        return replace(ending, thinking=Thinking(is_over=True), begun=begun)

    @property
    def certain_words(self) -> list[str]:
        """The stop words at which an engine may stop without asking `completion`."""
        if self.thinking_tokens:
            return [m.closer for m in ([self.inside] if self.inside else self.thinking.own)]
        skips_space = self.after_thought or self.thinking.own
        return [w for w in self.stop_words if not (skips_space and w.isspace())]

    def completion(
        self, ids: list[int], log_probability: float, *, out_of_tokens: bool
    ) -> Completion | None:
        """Return the finished candidate, or None if it goes on. Words are sought in its text."""
        ended = ids[-1] in self.stop_ids
        written = ids[:-1] if ended else ids
        text = self.decode([id_ for id_ in written if id_ not in self.hidden])
        said, markers, inner = (
            ("", self.inside, text) if self.inside else self.thinking.found_in(text)
        )
        finished = partial(
            Completion, mean_log_probability=log_probability / len(ids), tokens=len(ids)
        )
        at = self._first_stop(said)
        if at is not None:
            return finished(self.shown(said[:at]), finish_reason="stop")
        if markers:
            _, closed, after = inner.partition(markers.closer)
            if not (closed or ended or out_of_tokens or len(ids) >= self.thinking_tokens):
                return None
            rest = markers.bridge.removeprefix(after) if closed else markers.closer + markers.bridge
            thought = Thought(written, rest, None if closed or ended else markers)
            # The token that completes a closer may hold the start of the reply too.
            said = said if said.strip() else ""
            said += "" if markers.bridge else after.lstrip()
            return finished(self.shown(said), finish_reason="length", thought=thought)
        is_full = len(ids) >= (self.reply_tokens or math.inf) and not self._may_think(text)
        if not (ended or out_of_tokens or is_full):
            return None
        # The budget can run out between the bytes of one character.
        shown = self.shown(text.rstrip("\ufffd"))
        return finished(shown, finish_reason="stop" if ended else "length")

    def trimmed(
        self, completion: Completion, ids: Sequence[int], log_probabilities: Sequence[float]
    ) -> Completion:
        """Cut a reply that ran out of tokens back to a whole sentence, and score only that."""
        if not self.trims or completion.thought or completion.finish_reason != "length":
            return completion
        kept = self.to_last_sentence(completion.text)
        if kept == completion.text:
            return completion

        def holds_it(count: int) -> bool:
            text = self.decode([id_ for id_ in ids[:count] if id_ not in self.hidden])
            return self.shown(text).startswith(kept)

        count = 1 + bisect_left(range(1, len(ids)), True, key=holds_it)
        mean = sum(log_probabilities[:count]) / count
        return replace(completion, text=kept, mean_log_probability=mean, trimmed=True)

    def to_last_sentence(self, text: str) -> str:
        """Return `text` up to the end of the reply's last whole sentence. `begun` is never cut."""
        kept = whole_sentences(self.begun + text)
        return kept[len(self.begun) :] if len(kept) >= len(self.begun) else text

    def _first_stop(self, text: str) -> int | None:
        """Find the first stop word. White space before or after a thought does not count as one."""
        skips_space = self.after_thought or self.thinking.own
        start = len(text) - len(text.lstrip()) if skips_space else 0
        places = (text.find(word, start if word.isspace() else 0) for word in self.stop_words)
        return min((at for at in places if at >= 0), default=None)

    def _may_think(self, text: str) -> bool:
        """Whether this is the start of an opener that takes several tokens."""
        starts = (self.thinking.lead, *(markers.opener for markers in self.thinking.markers))
        return bool(text.strip()) and any(start.startswith(text.lstrip()) for start in starts)

    def shown(self, text: str) -> str:
        """Return the text without the lead, or the white space after a thought."""
        lead = self.thinking.lead
        if lead and text.lstrip().startswith(lead):
            return text.lstrip().removeprefix(lead)
        return text.lstrip() if self.after_thought else text


@dataclass(frozen=True)
class CompletionRequest:
    """A prompt for an engine to complete `params.best_of` times."""

    prompt: Sequence[int]
    params: GenerationParams
    seed: int | None
    ending: Ending
    caller: str = ""
    """Only the same caller's cached prompts are used."""
    on_tokens: Callable[[list[int]], object] | None = None
    """For a `best_of` of 1: called on the event loop with the ids so far, until they end it."""


class Engine(Protocol):
    @property
    def alive(self) -> bool: ...

    def last_words(self) -> str:
        """Return the error that the engine printed before it died, if any."""

    async def progress(self) -> object:
        """Return a value that keeps changing for as long as the engine gets on with its work."""

    async def complete(self, request: CompletionRequest) -> list[Completion]:
        """Generate the completions. Cancelling the call stops that."""

    async def compute(self, work: Callable[[], T]) -> T:
        """Run other torch work, one piece at a time."""

    def close(self) -> None: ...


def overflowed() -> PermanentError:
    return PermanentError(
        "weights_not_finite",
        "The model's outputs overflow to NaN or infinity.",
        "Training or merging diverged. Use an earlier checkpoint.",
    )
