"""A model as a function of packed pieces: transformers' own, with only its attention replaced."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface

from audition.serving import gpt2, llama, rope
from audition.serving.attention import Pass, Piece, Tensor
from audition.serving.prepacking import is_unaltered, prepack
from audition.serving.private_names import switch_attention

# The architectures whose attention is fully described by what `_attention` is handed. The tests
# compare each with stock transformers. Any other takes the plain path.
SHARED_ARCHITECTURES = frozenset(
    {"gemma", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"}
)

_NAME = "audition_shared"

# Runs one pass, and gives the head's output at the end of each row of tokens.
Network = Callable[[Sequence[Piece]], Tensor]


def shared_network(model: Any, *, half: bool = False) -> Network | None:
    """Turn the model into a network, which uses it up. Returns None if it cannot share a prompt.

    With `half`, a CPU's linear layers may work in 16 bits. All else stays in float32.
    """
    config, device = model.config, model.device
    if (
        config.model_type not in SHARED_ARCHITECTURES
        # It would couple packed requests, and a cached prompt with the one that follows it.
        or rope.depends_on_length(config)
        or getattr(config, "use_bidirectional_attention", False)
    ):
        return None
    if (device.type, model.dtype) == ("cpu", torch.float32) and all(
        map(is_unaltered, model.modules())
    ):
        if llama.can_fuse(config):
            return partial(_run, llama.FusedLlama(model, half=half), device)
        if gpt2.can_fuse(config):
            return partial(_run, gpt2.FusedGpt2(model, half=half), device)
    if not switch_attention(model, _NAME):
        return None
    prepack(model, half=half)
    return partial(_run, partial(_stock, model), device)


def _run(
    forward: Callable[[Pass], Tensor], device: torch.device, pieces: Sequence[Piece]
) -> Tensor:
    step = Pass(pieces, device)
    outputs = forward(step)
    step.finish()
    return outputs.float()


def _stock(model: Any, step: Pass) -> Any:
    inputs = {"input_ids": step.tokens[None], "position_ids": step.positions[None]}
    if hasattr(model, "score"):
        states = model.base_model(**inputs, use_cache=False, step=step).last_hidden_state
        return model.score(states[0, step.row_ends])
    return model(**inputs, use_cache=False, step=step, logits_to_keep=step.row_ends).logits[0]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    step: Pass,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    kv = torch.cat((key, value))
    return step.attend(module.layer_idx, query[0], kv, scaling, sliding_window)[None], None


AttentionInterface.register(_NAME, _attention)
