"""A fused forward pass for Llama's family on a CPU, where a small model's time goes to calls.

Queries, keys and values are one product, and so are the gate and what it gates. Each norm's gain
and the attention's scale are folded into the weights beside them. The two halves of a head are
interleaved, which makes its rotation one complex product.
"""

import math
from functools import partial
from typing import Any

import torch
from torch.nn.functional import silu

from audition.serving.attention import Pass, Tensor
from audition.serving.prepacking import Kernel, Product, product

_FAMILY = ("llama", "mistral", "qwen2", "qwen3")

_Affine = tuple[Tensor, Tensor | None]


def can_fuse(config: Any) -> bool:
    return config.model_type in _FAMILY and config.hidden_act == "silu"


class FusedLlama:
    @torch.no_grad()
    def __init__(self, model: Any, *, half: bool) -> None:
        body = model.base_model
        self._embeddings, self._rotary = body.embed_tokens.weight, body.rotary_emb
        self._blocks, inner = [], partial(product, half=half, coarse=True)
        while body.layers:  # Each is freed before the next is packed.
            self._blocks.append(_Block(body.layers.pop(0), model.config, inner))
        head = model.score if hasattr(model, "score") else model.lm_head
        self._head = _AfterNorm(body.norm, [_affine(head)], partial(product, half=half))

    def __call__(self, step: Pass) -> Tensor:
        hidden = self._embeddings.index_select(0, step.tokens)
        cos, sin = self._rotary(hidden, step.positions[None])
        turns = torch.complex(cos, sin)[0, :, None, : cos.shape[-1] // 2]
        for layer, block in enumerate(self._blocks):
            mixed = block.attend(layer, hidden, turns, step)
            if block is self._blocks[-1]:  # Nothing reads the other tokens from here on.
                hidden, mixed = hidden[step.row_ends], mixed[step.row_ends]
            hidden += block.output(mixed)
            gate, up = block.gate_and_up(hidden).chunk(2, -1)
            hidden += block.down(silu(gate).mul_(up))
        return self._head(hidden)


class _Block:
    def __init__(self, block: Any, config: Any, kernel: Kernel) -> None:
        attention, mlp = block.self_attn, block.mlp
        self._heads, self._width = config.num_attention_heads, attention.head_dim
        self._turned = self._heads + config.num_key_value_heads
        everywhere = config.sliding_window if config.model_type == "mistral" else None
        self._window = getattr(attention, "sliding_window", everywhere)
        self._head_gains, self._epsilon, scale = None, config.rms_norm_eps, attention.scaling
        if hasattr(attention, "q_norm"):  # Qwen3 normalises each head, which would undo a scale.
            gains = [attention.q_norm.weight * scale] * self._heads
            gains += [attention.k_norm.weight] * config.num_key_value_heads
            self._head_gains, scale = self._interleaved(torch.cat(gains)).view(-1, self._width), 1
        projections = [
            _affine(attention.q_proj, lambda rows: self._interleaved(rows) * scale),
            _affine(attention.k_proj, self._interleaved),
            _affine(attention.v_proj),
        ]
        self._project = _AfterNorm(block.input_layernorm, projections, kernel)
        self.output = kernel(*_affine(attention.o_proj))
        both = [_affine(mlp.gate_proj), _affine(mlp.up_proj)]
        self.gate_and_up = _AfterNorm(block.post_attention_layernorm, both, kernel)
        self.down = kernel(*_affine(mlp.down_proj))

    def attend(self, layer: int, hidden: Tensor, turns: Tensor, step: Pass) -> Tensor:
        count = len(hidden)
        heads = self._project(hidden).view(count, -1, self._width)
        turned = heads.narrow(1, 0, self._turned)
        if self._head_gains is not None:
            normed = torch.rms_norm(turned, (self._width,), eps=self._epsilon)
            torch.mul(normed, self._head_gains, out=turned)
        turned.view(torch.complex64).mul_(turns)
        query, kv = heads.transpose(0, 1).tensor_split((self._heads,))
        kv = kv.view(2, -1, count, self._width)
        return step.attend(layer, query, kv, 1, self._window).flatten(1)

    def _interleaved(self, rows: Tensor) -> Tensor:
        halves = rows.view(-1, 2, self._width // 2, *rows.shape[1:])
        return halves.transpose(1, 2).reshape(rows.shape)


class _AfterNorm:
    """An RMS norm, then several linear layers side by side."""

    def __init__(self, norm: Any, layers: list[_Affine], kernel: Kernel) -> None:
        root = math.sqrt(len(norm.weight))
        weight = torch.cat([weight for weight, _ in layers]).mul_(norm.weight * root)
        biases = [bias for _, bias in layers if bias is not None]
        self._product = kernel(weight, torch.cat(biases) if biases else None)
        self._floor = torch.tensor(root * math.sqrt(norm.variance_epsilon))

    def __call__(self, hidden: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(hidden, 2, -1, True).hypot_(self._floor)
        return self._product(hidden / lengths)


def _affine(layer: Any, change: Product = torch.detach) -> _Affine:
    return change(layer.weight), None if layer.bias is None else change(layer.bias)
