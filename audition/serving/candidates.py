"""A prompt's candidate replies, from either engine, with any thought left out of them.

An engine stops a candidate where its thought ends, or runs out of budget. The reply is then asked
for as a continuation, so its length, its stopping words and its score are the reply's alone.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from audition.prompting.prompt import Prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.completion import Completion, CompletionRequest, Ending, Engine
from audition.serving.pieces import Pieces
from audition.submission import GenerationParams
from audition.submission.generation import DEFAULT_THINKING_TOKENS

# A model that keeps opening thoughts has said all that it is going to.
_MAX_THOUGHTS = 3
# Enough to close a thought in any known format.
_CLOSING_TOKENS = 16
# These open or close a turn in a well-known format, whichever format the prompt is in.
_TURN_TOKENS = """
    <s> </s> <bos> <eos> <|endoftext|> <|end_of_text|> <|begin_of_text|> <|im_start|> <|im_end|>
    <|eot_id|> <|eom_id|> <|eot|> <|start_header_id|> <start_of_turn> <end_of_turn> <|end_of_turn|>
    <|end|> <|return|> <|call|> <|system|> <|user|> <|assistant|> [INST] <|END_OF_TURN_TOKEN|>
"""


def ending_for(
    vocabulary: Vocabulary, renderer: Renderer, end_of_text: Collection[int], words: Sequence[str]
) -> Ending:
    """Build the rule that ends a reply: at the end of the text or of a turn, or at a stop word."""
    thinking, tokenizer = vocabulary.thinking, vocabulary.tokenizer
    in_replies = vocabulary.controls_in(thinking.lead + "".join(m.opener for m in thinking.markers))
    between = vocabulary.controls_in(renderer.between_turns + _TURN_TOKENS) - in_replies
    named = {tokenizer.bos_token_id, tokenizer.eos_token_id} - {None}
    stop_ids = frozenset({*between, *named, *end_of_text})
    needed = in_replies | vocabulary.controls_in("".join(m.closer for m in thinking.markers))
    hidden = {id_: spelling for spelling, id_ in vocabulary.special.items() if id_ not in needed}
    ending = Ending(
        vocabulary.continuation, stop_ids, (), hidden, thinking, byte_ids=vocabulary.byte_ids
    )
    return ending.also_at([*words, renderer.end_of_turn or ""])


@dataclass(frozen=True)
class Candidates:
    engine: Engine
    vocabulary: Vocabulary
    ending: Ending
    params: GenerationParams
    caller: str
    pieces: Pieces | None = None

    async def after(self, prompt: Prompt, seed: int | None) -> list[Completion]:
        ending = replace(
            self.ending,
            inside=self.ending.thinking.opened_by(prompt.text),
            thinking_tokens=self.params.thinking_tokens,
            reply_tokens=self.params.output_tokens,
            trims=self.params.trim_to_sentence,
        )
        ending = self._after_closing(ending, ending.thinking.closed_by(prompt.text))
        firsts = await self._complete(prompt.ids, ending, self.params.best_of, seed)
        if not any(first.thought for first in firsts):
            return firsts
        seeds = (None if seed is None else (seed * 64 + n + 1) % 2**63 for n in range(len(firsts)))
        return await asyncio.gather(
            *(self._replied(prompt.ids, ending, *each) for each in zip(firsts, seeds, strict=True))
        )

    async def _replied(
        self, ids: list[int], ending: Ending, completion: Completion, seed: int | None
    ) -> Completion:
        said, spent, budget = "", 0, self.params.thinking_tokens or self._spare(ids)
        thought = completion.thought
        if thought and thought.cut_short and budget > completion.tokens:
            said, spent, ids = completion.text, completion.tokens, [*ids, *thought.ids]
            ending = replace(ending, inside=thought.cut_short, thinking_tokens=budget - spent)
            (completion,) = await self._complete(ids, ending, 1, seed, said)
        for _ in range(_MAX_THOUGHTS):
            thought = completion.thought
            if not thought:
                break
            said, spent = said + completion.text, spent + completion.tokens
            ids = [*ids, *thought.ids, *self.vocabulary.encode_after("\n", thought.rest)]
            if len(ids) >= self.params.total_tokens:
                completion = replace(completion, text="", tokens=0)
                break
            left = max(0, budget - spent)
            ending = replace(ending, inside=None, after_thought=not said, thinking_tokens=left)
            # A model that was cut short often thinks on, and closes its thought once more.
            ending = self._after_closing(ending, not thought.cut_short)
            (completion,) = await self._complete(ids, ending, 1, seed, said)
        return replace(completion, text=said + completion.text, thought=None, thinking_tokens=spent)

    def _after_closing(self, ending: Ending, is_closed: bool) -> Ending:
        """Let a stream show what follows a closed thought."""
        if not self.pieces:
            return ending
        return replace(ending, thinking=replace(ending.thinking, is_closed=is_closed))

    def _spare(self, prompt: list[int]) -> int:
        """Return the thinking budget of a model not expected to think: what its prompt leaves."""
        if self.params.max_thinking_tokens is not None:
            return 0
        return min(
            DEFAULT_THINKING_TOKENS, self.params.input_tokens - len(prompt) - _CLOSING_TOKENS
        )

    async def _complete(
        self, ids: list[int], ending: Ending, count: int, seed: int | None, said: str = ""
    ) -> list[Completion]:
        params = self.params
        most = min(
            max(params.output_tokens, ending.thinking_tokens), params.total_tokens - len(ids)
        )
        if (most, count) != (params.output_tokens, params.best_of):
            params = params.model_copy(update={"max_output_tokens": most, "best_of": count})
        on_tokens = partial(self.pieces.follow, said, ending) if self.pieces else None
        request = CompletionRequest(ids, params, seed, ending, self.caller, on_tokens)
        return await self.engine.complete(request)
