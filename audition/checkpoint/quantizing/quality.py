"""Measures how far the stored weights' predictions are from the source's."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import safe_open

from audition.base.errors import PermanentError
from audition.checkpoint.quantizing.packing import Tensor, best_device, dequantize
from audition.checkpoint.quantizing.streaming import Reader, StreamedModel, logits_in_step
from audition.checkpoint.quantizing.turns import BlockTurns
from audition.checkpoint.quantizing.weights import SourceWeights
from audition.checkpoint.reading.architecture import context_length, parse_config
from audition.checkpoint.recipe import Planned, Recipe, Shard
from audition.checkpoint.samples import held_out_texts
from audition.prompting.vocabulary import Vocabulary
from audition.records import Quality

TOKENS_PER_TEXT = 192

# The rows of logits that are compared at once: few enough to stay in the processor's cache.
_ROWS = 8


def measure(
    recipe: Recipe,
    paths: Mapping[str, Path],
    folder: Path,
    wait_for: Callable[[Shard], None] = lambda shard: None,
    done_with: Callable[[str], None] = lambda name: None,
) -> Quality:
    """Compare the artifact in `folder` with the source files that it was made from.

    `wait_for` returns once a shard is written, so this can start before the last one is.
    `done_with` is told the name of each tensor that will not be read again.
    """
    device, config = best_device(), parse_config(recipe.config)
    vocabulary = Vocabulary.load(folder)
    texts = [vocabulary.opened(vocabulary.encode(text)) for text in held_out_texts()]
    length = min(TOKENS_PER_TEXT, context_length(config) or TOKENS_PER_TEXT, *map(len, texts))
    ids = torch.tensor([text[:length] for text in texts], device=device)
    turns = BlockTurns(recipe, wait_for, done_with)
    sources, read_stored = SourceWeights(paths, device), _stored(recipe, folder, device)

    def read_source(tensor: Planned) -> Tensor:
        return read_stored(tensor) if tensor.is_copy else sources.value(tensor)

    source, stored = (
        StreamedModel(recipe, read, device, turns) for read in (read_source, read_stored)
    )
    divergence = agreed = 0.0
    for wanted, got in logits_in_step((source, stored), ids, turns):
        agreed += (got.max(-1).indices == wanted.max(-1).indices).sum().item()
        for want, have in zip(wanted.split(_ROWS), got.split(_ROWS), strict=True):
            want, have = want.log_softmax(-1), have.log_softmax(-1)
            divergence -= have.sub_(want).mul_(want.exp_()).sum().item()
    if not math.isfinite(divergence):
        raise PermanentError(
            "weights_not_finite",
            "The model's outputs overflow to NaN or infinity on ordinary chat text.",
            "Training or merging diverged. Use an earlier checkpoint.",
        )
    count = ids.numel()
    return Quality(
        mean_kl=max(0.0, divergence / count), top1_agreement=agreed / count, tokens=count
    )


def _stored(recipe: Recipe, folder: Path, device: torch.device) -> Reader:
    shard_of = {tensor.name: shard.name for shard in recipe.shards for tensor in shard.tensors}

    def read(tensor: Planned) -> Tensor:
        with safe_open(folder / shard_of[tensor.name], "pt") as file:
            if not tensor.quantize:
                return torch.as_tensor(file.get_tensor(tensor.name), device=device)
            packed, scales = (file.get_tensor(f"{tensor.name}_{p}") for p in ("packed", "scale"))
        return dequantize(packed.to(device), scales.to(device), recipe.scheme.bits, tensor.shape[1])

    return read
