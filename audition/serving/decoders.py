"""Next-token logits for several requests' candidates: the shared path, and the plain one."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import torch

from audition.serving.attention import Branches, Piece, Tail, Tensor
from audition.serving.networks import Network, shared_network
from audition.serving.prefixes import Prefixes


class Cache(Protocol):
    def keep(self, rows: Tensor) -> None:
        """Drop the candidates that have finished."""


C = TypeVar("C", bound=Cache)


class Decoder(Protocol[C]):
    def new_cache(self, caller: str = "") -> C: ...

    def step(self, work: Sequence[tuple[C, Tensor]]) -> list[Tensor]:
        """Feed each cache its tokens, and return the logits after each row of them.

        A cache is first fed its prompt, as one row, and from then on one token for each candidate.
        """


def decoder_for(model: Any, *, half: bool = False, cache_bytes: int = 0) -> Decoder[Any]:
    """`half` allows 16-bit layers on a CPU. `cache_bytes` is for the KV of recent prompts."""
    network = shared_network(model, half=half)
    return SharedDecoder(network, Prefixes(cache_bytes)) if network else PlainDecoder(model)


class SharedDecoder:
    def __init__(self, network: Network, prefixes: Prefixes) -> None:
        self._network, self._prefixes = network, prefixes

    def new_cache(self, caller: str = "") -> Branches:
        return Branches(caller=caller)

    def step(self, work: Sequence[tuple[Branches, Tensor]]) -> list[Tensor]:
        pieces, prompts = [], {}
        logits: dict[Tail, Tensor] = {}
        for cache, tokens in work:
            if not cache.branched:
                known = self._prefixes.exactly(ids := tokens[0].tolist(), cache.caller)
                if known and known.logits is not None:  # So a repeat is equal to its last digit.
                    cache.prefix, cache.branched, logits[cache] = known, True, known.logits
                    continue
                prompts[cache] = ids
                # Not the last token, which gives the logits.
                cache.prefix = self._prefixes.longest(ids[:-1], cache.caller)
                tokens = tokens[:, cache.prefix.length :]
            pieces.append(Piece(cache, tokens))
        if pieces:
            rows = self._network(pieces).split([len(piece.tokens) for piece in pieces])
            logits |= {piece.cache: each for piece, each in zip(pieces, rows, strict=True)}
        for cache, ids in prompts.items():
            cache.prefix.logits = logits[cache].to("cpu", copy=True)
            self._prefixes.remember(ids, cache.caller, cache.prefix)
        return [logits[cache] for cache, _ in work]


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

    def new_cache(self, caller: str = "") -> PlainCache:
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
