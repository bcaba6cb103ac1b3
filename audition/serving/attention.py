"""Attention for many continuations of one prompt, over a single copy of the prompt's KV.

The model is transformers' own, with only its attention function replaced. A forward pass takes the
new tokens of any number of prompts, packed into one row, so every linear layer runs once for all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

Tensor = torch.Tensor

# Those whose attention is fully described by what the function below is handed. Each is compared
# with stock transformers in the tests. Any other takes the plain path.
SHARED_ARCHITECTURES = frozenset(
    {"gemma", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"}
)

_NAME = "audition_shared"
_GROWTH = 64


class Branches:
    """The KV of one prompt, and of each continuation that branches from it."""

    def __init__(self) -> None:
        self.prompt_length = 0
        self.length = 0
        # By layer: keys and values stacked, as (2, heads, tokens, width) for the prompt and
        # (2, heads, branches, tokens, width) for the branches.
        self._prompt: dict[int, Tensor] = {}
        self._own: dict[int, Tensor] = {}

    def keep(self, rows: Tensor) -> None:
        self._own = {layer: own[:, :, rows] for layer, own in self._own.items()}

    def positions(self, tokens: Tensor) -> Tensor:
        start = self.prompt_length + self.length
        return torch.arange(start, start + tokens.shape[1]).repeat(tokens.shape[0])

    def advance(self, count: int) -> None:
        if self.prompt_length:
            self.length += count
        else:
            self.prompt_length = count

    def attend(
        self, layer: int, query: Tensor, kv: Tensor, count: int, scale: float, window: int | None
    ) -> Tensor:
        """`query` is (heads, branches * count, width); so is the result."""
        if self.prompt_length:
            return self._attend_from_branches(layer, query, kv, count, scale, window)
        self._prompt[layer] = kv
        mask = _visible(0, count, window, query.device) if window and window < count else None
        return torch.nn.functional.scaled_dot_product_attention(
            query[None], kv[:1], kv[1:], mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )[0]

    def _attend_from_branches(
        self, layer: int, query: Tensor, kv: Tensor, count: int, scale: float, window: int | None
    ) -> Tensor:
        prompt, own = self._prompt[layer], self._extended(layer, kv.unflatten(2, (-1, count)))
        kv_heads, branches = own.shape[1:3]
        # The query heads that share a KV head become rows of one product: (kv heads, branches,
        # group * count, width). Against the prompt, the branches are folded into the rows too.
        grouped = (query * scale).unflatten(0, (kv_heads, -1)).unflatten(2, (branches, count))
        rows = grouped.transpose(1, 2).flatten(2, 3)
        on_prompt = (rows.flatten(1, 2) @ prompt[0].mT).unflatten(1, (branches, -1))
        scores = torch.cat((on_prompt, rows @ own[0].mT), -1)
        if count > 1 or (window and window < scores.shape[-1]):
            visible = _visible(self.prompt_length + self.length, count, window, query.device)
            scores.unflatten(2, (-1, count)).masked_fill_(~visible, -torch.inf)
        weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
        from_prompt = weights[..., : self.prompt_length].flatten(1, 2) @ prompt[1]
        mixed = from_prompt.view_as(rows) + weights[..., self.prompt_length :] @ own[1]
        return torch.unflatten(mixed, 2, (-1, count)).transpose(1, 2).reshape(query.shape)

    def _extended(self, layer: int, new: Tensor) -> Tensor:
        end = self.length + new.shape[3]
        own = self._own.get(layer, new[:, :, :, :0])
        if own.shape[3] < end:
            room = max(_GROWTH, self.length, new.shape[3])
            own = torch.cat((own, new.new_empty(*new.shape[:3], room, new.shape[4])), 3)
            self._own[layer] = own
        own[:, :, :, self.length : end] = new
        return own[:, :, :, :end]


@dataclass(frozen=True)
class Piece:
    """New tokens for one cache: first its prompt, as one row; later a row for each branch."""

    cache: Branches
    tokens: Tensor


def share_attention(model: Any) -> bool:
    """Switch the model to this attention, if it is one that can take it."""
    config = model.config
    # These rescale by the longest position in the pass, which would couple packed requests.
    rope = str(getattr(config, "rope_parameters", None))
    if (
        config.model_type not in SHARED_ARCHITECTURES
        or "longrope" in rope
        or getattr(config, "use_bidirectional_attention", False)
    ):
        return False
    model.set_attn_implementation(_NAME)
    return bool(config._attn_implementation == _NAME)


def run_packed(model: Any, pieces: Sequence[Piece], **options: Any) -> Any:
    """One forward pass over all the pieces' tokens, in order, row by row."""
    device = model.device
    output = model(
        input_ids=torch.cat([piece.tokens.flatten() for piece in pieces])[None].to(device),
        position_ids=torch.cat([p.cache.positions(p.tokens) for p in pieces])[None].to(device),
        use_cache=False,
        pieces=pieces,
        **options,
    )
    for piece in pieces:
        piece.cache.advance(piece.tokens.shape[1])
    return output


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pieces: Sequence[Piece],
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    sizes = [piece.tokens.numel() for piece in pieces]
    parts = zip(
        pieces, query[0].split(sizes, 1), torch.cat((key, value)).split(sizes, 2), strict=True
    )
    outputs = [
        piece.cache.attend(module.layer_idx, q, kv, piece.tokens.shape[1], scaling, sliding_window)
        for piece, q, kv in parts
    ]
    return torch.cat(outputs, 1).transpose(0, 1)[None], None


def _visible(start: int, count: int, window: int | None, device: torch.device) -> Tensor:
    """For each of `count` tokens from position `start`, the positions that it may see."""
    distance = torch.arange(start, start + count, device=device)[:, None] - torch.arange(
        start + count, device=device
    )
    return (distance >= 0) & (distance < window) if window else distance >= 0


AttentionInterface.register(_NAME, _attention)
