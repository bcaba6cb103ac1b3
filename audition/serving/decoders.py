"""Next-token logits for several requests' candidates: the shared path, and the plain one."""

import inspect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import torch

from audition.serving.attention import Branches, Piece, Tensor, run_packed, share_attention
from audition.serving.prepacking import prepack


class Cache(Protocol):
    def keep(self, rows: Tensor) -> None:
        """Drop the candidates that have finished."""


C = TypeVar("C", bound=Cache)


class Decoder(Protocol[C]):
    def new_cache(self) -> C: ...

    def step(self, work: Sequence[tuple[C, Tensor]]) -> list[Tensor]:
        """Feed each cache its tokens, and return the logits after each row of them.

        A cache is first fed its prompt, as one row, and from then on one token for each candidate.
        """


def decoder_for(model: Any) -> Decoder[Any]:
    if not share_attention(model):
        return PlainDecoder(model)
    prepack(model)
    return SharedDecoder(model)


class SharedDecoder:
    def __init__(self, model: Any) -> None:
        self._model = model

    def new_cache(self) -> Branches:
        return Branches()

    def step(self, work: Sequence[tuple[Branches, Tensor]]) -> list[Tensor]:
        widths = [tokens.shape[1] for _, tokens in work for _ in range(len(tokens))]
        row_ends = torch.tensor(list(accumulate(widths)), device=self._model.device) - 1
        output = run_packed(self._model, [Piece(*item) for item in work], logits_to_keep=row_ends)
        return list(output.logits[0].float().split([len(tokens) for _, tokens in work]))


class PlainCache:
    """transformers' own cache, with a copy of the prompt for each candidate."""

    def __init__(self) -> None:
        self.past: Any = None
        self.tokens: Tensor | None = None

    def keep(self, rows: Tensor) -> None:
        # While there is only the prompt's row, every candidate still stands on it.
        if self.tokens is not None and len(self.tokens) > 1:
            self.select(rows)

    def select(self, rows: Tensor) -> None:
        assert self.tokens is not None
        self.tokens = self.tokens[rows]
        if self.past is not None:
            self.past.reorder_cache(rows.to(self.tokens.device))


class PlainDecoder:
    """Any causal model, a request at a time. One that returns no cache is run from the start."""

    def __init__(self, model: Any) -> None:
        self._model = model
        trims = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if trims else {}

    def new_cache(self) -> PlainCache:
        return PlainCache()

    def step(self, work: Sequence[tuple[PlainCache, Tensor]]) -> list[Tensor]:
        return [self._step(cache, tokens.to(self._model.device)) for cache, tokens in work]

    def _step(self, cache: PlainCache, tokens: Tensor) -> Tensor:
        if cache.tokens is not None and len(cache.tokens) != len(tokens):
            cache.select(torch.zeros(len(tokens), dtype=torch.long))
        cache.tokens = tokens if cache.tokens is None else torch.cat((cache.tokens, tokens), 1)
        inputs = {"input_ids": cache.tokens}
        if cache.past is not None:
            inputs = {"input_ids": tokens, "past_key_values": cache.past}
        output = self._model(**inputs, use_cache=True, **self._options)
        cache.past = getattr(output, "past_key_values", None)
        logits: Tensor = output.logits[:, -1].float()
        return logits
