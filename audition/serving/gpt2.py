"""A fused forward pass for GPT-2 on a CPU. As a reward model, it takes a quarter of a reply."""

from typing import Any

import torch

from audition.serving.attention import Pass, Tensor
from audition.serving.prepacking import product


def can_fuse(config: Any) -> bool:
    return (config.model_type, getattr(config, "activation_function", None)) == ("gpt2", "gelu_new")


class FusedGpt2:
    def __init__(self, model: Any, *, half: bool) -> None:
        body = model.base_model
        self._words, self._places, self._norm = body.wte, body.wpe, body.ln_f
        self._blocks = []
        while body.h:  # Each is freed before the next is packed.
            self._blocks.append(_Block(body.h.pop(0), half))
        head = model.score if hasattr(model, "score") else model.lm_head
        self._head = product(head.weight, None, half=half)

    @torch.no_grad()
    def __call__(self, step: Pass) -> Tensor:
        hidden = self._words(step.tokens) + self._places(step.positions)
        for layer, block in enumerate(self._blocks):
            mixed = block.attend(layer, hidden, step)
            if block is self._blocks[-1]:  # Nothing reads the other tokens from here on.
                hidden, mixed = hidden[step.row_ends], mixed[step.row_ends]
            hidden += block.output(mixed)
            hidden += block.down(block.up(block.second_norm(hidden)))
        return self._head(self._norm(hidden))


class _Block:
    def __init__(self, block: Any, half: bool) -> None:
        attention, mlp = block.attn, block.mlp
        self._heads, self._scale = attention.num_heads, attention.scaling
        self._first_norm, self.second_norm = block.ln_1, block.ln_2
        self._project, self.output, self.up, self.down = (
            product(layer.weight.T, layer.bias, half=half, gelu=layer is mlp.c_fc)
            for layer in (attention.c_attn, attention.c_proj, mlp.c_fc, mlp.c_proj)
        )

    def attend(self, layer: int, hidden: Tensor, step: Pass) -> Tensor:
        count = len(hidden)
        projected = self._project(self._first_norm(hidden))
        heads = projected.view(count, 3, self._heads, -1).permute(1, 2, 0, 3)
        return step.attend(layer, heads[0], heads[1:], self._scale, None).flatten(1)
