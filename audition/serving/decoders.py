"""Next-token logits for several requests' candidates: the shared path, and the plain one."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import torch
from transformers import cache_utils

from audition.serving import rope
from audition.serving.attention import Branches, Piece, Tail, Tensor
from audition.serving.networks import Network, shared_network
from audition.serving.prefixes import Prefixes

# The names under which a model both returns its cache and takes it back.
_CACHE_NAMES = ("past_key_values", "cache_params", "state")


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
    """Choose the model's decoder. `half` allows 16-bit layers; `cache_bytes` holds prompts' KV."""
    device, network = model.device, shared_network(model, half=half)
    return SharedDecoder(network, Prefixes(cache_bytes), device) if network else PlainDecoder(model)


class SharedDecoder:
    def __init__(self, network: Network, prefixes: Prefixes, device: torch.device) -> None:
        self._network, self._prefixes, self._device = network, prefixes, device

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
        # Remembered logits are on the CPU, whose top-k puts equal ones in another order than CUDA.
        return [logits[cache].to(self._device) for cache, _ in work]


class PlainCache:
    """transformers' own cache, with a copy of the prompt for each candidate."""

    def __init__(self) -> None:
        self.tokens: Tensor | None = None
        # As arguments of the next pass: one for all the rows, or else one for each row.
        self.pasts: list[dict[str, Any]] = [{}]

    def keep(self, rows: Tensor) -> None:
        # While there is only the prompt's row, every candidate still stands on it.
        if self.tokens is not None and len(self.tokens) > 1:
            self._select(rows)

    def extend(self, tokens: Tensor) -> Tensor:
        """Add tokens to each row, branching from the prompt if need be. Returns the whole rows."""
        if self.tokens is not None and len(self.tokens) != len(tokens):
            self._select(torch.zeros(len(tokens), dtype=torch.long))
        self.tokens = tokens if self.tokens is None else torch.cat((self.tokens, tokens), 1)
        return self.tokens

    def _select(self, rows: Tensor) -> None:
        assert self.tokens is not None
        self.tokens = self.tokens[rows]
        if len(self.pasts) > 1:
            self.pasts = [self.pasts[row] for row in rows.tolist()]
        elif all(map(_can_reorder, self.pasts[0].values())):
            for past in self.pasts[0].values():
                past.reorder_cache(rows.to(self.tokens.device))
        else:
            self.pasts = [copy.deepcopy(self.pasts[0]) for _ in rows]


def _can_reorder(past: Any) -> bool:
    """Whether `reorder_cache` is safe. It misses what an architecture's own cache class adds."""
    parts = (past, *getattr(past, "layers", ()))
    return all(type(part).__module__ == cache_utils.__name__ for part in parts)


class PlainDecoder:
    """Runs any causal model, a request at a time, with the inputs that `generate` would give it.

    A model that returns no cache is run from the start.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        rope.forget_between_passes(model)
        self._accepted = inspect.signature(model.forward).parameters

    def new_cache(self, caller: str = "") -> PlainCache:
        return PlainCache()

    def step(self, work: Sequence[tuple[PlainCache, Tensor]]) -> list[Tensor]:
        return [self._step(cache, tokens.to(self._model.device)) for cache, tokens in work]

    def _step(self, cache: PlainCache, tokens: Tensor) -> Tensor:
        parts = zip(cache.extend(tokens).chunk(len(cache.pasts)), cache.pasts, strict=True)
        outputs = [self._forward(rows, past) for rows, past in parts]
        cache.pasts = [{n: each[n] for n in _CACHE_NAMES if n in each} for each in outputs]
        return torch.cat([each.logits[:, -1] for each in outputs]).float()

    def _forward(self, rows: Tensor, past: dict[str, Any]) -> Any:
        # Left to count positions themselves, some models start from 0 at every step.
        positions = torch.arange(rows.shape[1], device=rows.device).expand_as(rows)
        options = {"position_ids": positions, "logits_to_keep": 1}
        inputs = self._model.prepare_inputs_for_generation(
            rows,
            next_sequence_length=1 if past else None,
            is_first_iteration=not past,
            use_cache=True,
            **past,
            **{name: value for name, value in options.items() if name in self._accepted},
        )
        return self._model(**inputs, return_dict=True)
