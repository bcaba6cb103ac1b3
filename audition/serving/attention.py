"""Attention for many continuations of one prompt, over a single copy of the prompt's KV.

A forward pass takes the new tokens of any number of prompts, packed into one row, so every linear
layer runs once for all. Only attention is taken piece by piece.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch.nn.functional import pad

Tensor = torch.Tensor

_GROWTH = 64
# torch's CPU kernel skips what a causal mask hides only 512 keys at a time, so a prompt is cut up.
_CPU_QUERIES = 64
# Bounds the masks, and the scores where only the plain kernel will do: in bfloat16 before Ampere.
_GPU_QUERIES = 256


@dataclass
class Prefix:
    """The KV of a text's first tokens. By layer: (keys and values, heads, tokens, width)."""

    length: int = 0
    layers: dict[int, Tensor] = field(default_factory=dict)
    logits: Tensor | None = None
    """The logits after its last token, if that was the end of a prompt."""


class Tail:
    """Text that follows a prefix, and whose own KV is not kept."""

    def __init__(self, prefix: Prefix | None = None) -> None:
        self.prefix = prefix or Prefix()

    @property
    def position(self) -> int:
        return self.prefix.length

    def advance(self, count: int) -> None:
        """Note that a pass has fed it `count` tokens in each row."""

    def attend(
        self, layer: int, query: Tensor, kv: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Attend with a `query` of (heads, tokens, width), and return (tokens, heads, width)."""
        return _causal(query, self._joined(layer, kv), scale, window)

    def _joined(self, layer: int, kv: Tensor) -> Tensor:
        # A copy even of one part, which is a view that would hold the whole pass's memory.
        known = [self.prefix.layers[layer].to(kv.device)] if self.prefix.length else []
        return torch.cat((*known, kv), 2)


class Branches(Tail):
    """The KV of a prompt's candidates. It is fed the prompt's new tokens, then one per branch."""

    def __init__(self, prefix: Prefix | None = None, caller: str = "") -> None:
        super().__init__(prefix)
        self.caller, self.branched = caller, False
        self._length = 0
        self._prompt: dict[int, Tensor] = {}
        # By layer: (keys and values, heads, branches, tokens, width).
        self._own: dict[int, Tensor] = {}

    @property
    def position(self) -> int:
        return self.prefix.length + self._length

    def keep(self, rows: Tensor) -> None:
        self._own = {layer: own[:, :, rows] for layer, own in self._own.items()}

    def advance(self, count: int) -> None:
        if self.branched:
            self._length += count
        else:
            self.prefix, self.branched = Prefix(self.prefix.length + count, self._prompt), True

    def attend(
        self, layer: int, query: Tensor, kv: Tensor, scale: float, window: int | None
    ) -> Tensor:
        if not self.branched:
            self._prompt[layer] = self._joined(layer, kv)
            return _in_whole_blocks(query, self._prompt[layer], scale, window)
        if layer not in self._prompt:  # The whole prompt was known.
            self._prompt[layer] = self.prefix.layers[layer].to(kv.device)
        keys, values = self._prompt[layer].unbind()
        own_keys, own_values = self._extended(layer, kv).unbind()
        (heads, branches, width), kv_heads = query.shape, len(keys)
        # The query heads that share a KV head become rows of one product. Against the prompt, the
        # branches are folded into the rows too.
        grouped = query.view(kv_heads, -1, branches, width).transpose(1, 2).contiguous()
        rows = (grouped if scale == 1 else grouped * scale).view(kv_heads, -1, width)
        on_own = rows.view(kv_heads * branches, -1, width).bmm(own_keys.mT)
        scores = torch.cat((rows.bmm(keys.mT), on_own.view(*rows.shape[:2], -1)), -1)
        if window:
            scores[..., :-window] = -torch.inf
        weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
        of_prompt, of_own = weights.split_with_sizes((self.prefix.length, self._length + 1), -1)
        mixed = of_own.view_as(on_own).bmm(own_values).view_as(rows).baddbmm_(of_prompt, values)
        return mixed.view(kv_heads, branches, -1).transpose(0, 1).reshape(branches, heads, width)

    def _extended(self, layer: int, new: Tensor) -> Tensor:
        own = self._own.get(layer)
        if own is None or own.shape[3] == self._length:
            room = new.new_empty(*new.shape[:3], max(_GROWTH, self._length), new.shape[3])
            own = self._own[layer] = room if own is None else torch.cat((own, room), 3)
        own.select(3, self._length).copy_(new)
        return own.narrow(3, 0, self._length + 1).flatten(1, 2)


@dataclass(frozen=True)
class Piece:
    """New tokens for one cache: a text, as one row, or a row of one token for each branch."""

    cache: Tail
    tokens: Tensor


class Pass:
    """The pieces that one forward pass takes, in order, row by row."""

    def __init__(self, pieces: Sequence[Piece], device: torch.device) -> None:
        self._pieces = pieces
        self._sizes = [piece.tokens.numel() for piece in pieces]
        shapes = [(piece.cache.position, *piece.tokens.shape) for piece in pieces]
        positions = [torch.arange(at, at + count).repeat(rows) for at, rows, count in shapes]
        widths = [count for _, rows, count in shapes for _ in range(rows)]
        self.tokens = torch.cat([piece.tokens.flatten() for piece in pieces]).to(device)
        self.positions = torch.cat(positions).to(device)
        self.row_ends = torch.tensor(widths, device=device).cumsum(0) - 1

    def attend(
        self, layer: int, query: Tensor, kv: Tensor, scale: float, window: int | None
    ) -> Tensor:
        if len(self._pieces) == 1:
            return self._pieces[0].cache.attend(layer, query, kv, scale, window)
        parts = zip(
            self._pieces, query.split(self._sizes, 1), kv.split(self._sizes, 2), strict=True
        )
        return torch.cat(
            [piece.cache.attend(layer, q, kv, scale, window) for piece, q, kv in parts]
        )

    def finish(self) -> None:
        for piece in self._pieces:
            piece.cache.advance(piece.tokens.shape[1])


def _in_whole_blocks(query: Tensor, kv: Tensor, scale: float, window: int | None) -> Tensor:
    """Attend in aligned blocks, so that a token's sums are the same wherever its cache ends.

    Rounding to bfloat16 would magnify a last digit until a seed no longer gave the same reply.
    """
    count, end = query.shape[1], kv.shape[2]
    before, after = (end - count) % _CPU_QUERIES, -end % _CPU_QUERIES
    if not (query.is_cpu and before + after):
        return _causal(query, kv, scale, window)
    padded = pad(query, (0, 0, before, after)), pad(kv, (0, 0, 0, after))
    return _causal(*padded, scale, window).narrow(0, before, count)


def _causal(query: Tensor, kv: Tensor, scale: float, window: int | None) -> Tensor:
    """Compute causal attention for queries that belong to the last tokens in `kv`."""
    end, outputs = kv.shape[2] - query.shape[1], []
    on_cpu = query.is_cpu
    if not on_cpu and kv.shape[1] != len(query):
        # On CUDA, flash attention takes no mask, and the memory-efficient kernel no shared heads.
        kv = kv.repeat_interleave(len(query) // kv.shape[1], 1)
    for block in query[None].split(_CPU_QUERIES if on_cpu else _GPU_QUERIES, 2):
        end += block.shape[2]
        mask = _visible(end, block.shape[2], window, query.device)
        output = torch.nn.functional.scaled_dot_product_attention(
            block, kv[:1, :, :end], kv[1:, :, :end], mask, scale=scale, enable_gqa=on_cpu
        )
        outputs.append(output[0].transpose(0, 1))
    return torch.cat(outputs)


@lru_cache(32)  # Every layer asks for the same ones.
def _visible(end: int, count: int, window: int | None, device: torch.device) -> Tensor:
    """Build the mask of the positions that each of the `count` tokens before `end` may see."""
    positions = torch.arange(end, device=device)
    distance = positions[-count:, None] - positions
    return (distance >= 0) & (distance < window) if window else distance >= 0
