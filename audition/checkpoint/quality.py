"""Measures how far the stored weights' predictions are from the source's.

Neither model is ever in memory whole. An empty model runs the held-out text twice; each block's
weights are read in just before it runs and dropped just after.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import safe_open

from audition.checkpoint.architecture import context_length, model_class, parse_config
from audition.checkpoint.packing import Tensor, best_device, dequantize
from audition.checkpoint.recipe import Planned, Recipe
from audition.checkpoint.samples import held_out_texts
from audition.checkpoint.weights import SourceWeights
from audition.errors import PermanentError
from audition.prompting.vocabulary import Vocabulary
from audition.records import Quality

TOKENS_PER_TEXT = 192

Reader = Callable[[Planned], Tensor]


def measure(recipe: Recipe, paths: Mapping[str, Path], folder: Path) -> Quality:
    """Compare the artifact in `folder` with the source files that it was made from."""
    device = best_device()
    config = parse_config(recipe.config)
    with init_empty_weights(include_buffers=False):
        model = model_class(config, "model")(config).eval()
    vocabulary = Vocabulary.load(folder)
    texts = [vocabulary.opened(vocabulary.encode(text)) for text in held_out_texts()]
    length = min(TOKENS_PER_TEXT, context_length(config) or TOKENS_PER_TEXT, *map(len, texts))
    ids = torch.tensor([text[:length] for text in texts], device=device)
    source = SourceWeights(paths, device).value
    # Logits for all the text would outweigh a block, so they wait on disk, a text to a file.
    spill = folder.parent / "logits"
    spill.mkdir(exist_ok=True)
    for n, logits in enumerate(_logits(model, ids, recipe, source)):
        torch.save(logits.log_softmax(-1), spill / f"{n}.pt")
    divergence = agreed = 0.0
    for n, logits in enumerate(_logits(model, ids, recipe, _stored(recipe, folder, device))):
        wanted = torch.load(spill / f"{n}.pt", weights_only=True)
        agreed += (logits.argmax(-1) == wanted.argmax(-1)).sum().item()
        divergence += (wanted.exp() * (wanted - logits.log_softmax(-1))).sum().item()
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


@torch.no_grad()
def _logits(model: Any, ids: Tensor, recipe: Recipe, read: Reader) -> Iterator[Tensor]:
    """Each text's logits. The blocks run once, over all the texts; the head runs text by text."""
    with _streaming(model, recipe, read, ids.device):
        body = model.base_model
        output = body(input_ids=ids, use_cache=False)
        hidden = output.last_hidden_state
        # The head is more than a matrix in some models (scaling, soft caps), so the model's own
        # forward runs, with the body's result handed back to it.
        body.forward = lambda *args, **kwargs: output
        try:
            for row in range(len(ids)):
                output.last_hidden_state = hidden[row : row + 1]
                yield model(input_ids=ids[row : row + 1], use_cache=False).logits[0].float()
        finally:
            del body.forward


@contextmanager
def _streaming(model: Any, recipe: Recipe, read: Reader, device: torch.device) -> Iterator[None]:
    planned = {tensor.parameter or tensor.name: tensor for tensor in recipe.tensors}
    for target, origin in model.all_tied_weights_keys.items():
        shared = planned.get(origin) or planned[target]
        planned = {origin: shared, target: shared} | planned
    for name, buffer in model.named_buffers():
        _assign(model, name, read(planned[name]) if name in planned else buffer.to(device))

    def hooks(prefix: str, unit: torch.nn.Module) -> list[Any]:
        empty = dict(unit.named_parameters(prefix=prefix, remove_duplicate=False))

        def load(*_: object) -> None:
            for name in empty:
                _assign(model, name, torch.nn.Parameter(read(planned[name]).float(), False))

        def drop(*_: object) -> None:
            for name, parameter in empty.items():
                _assign(model, name, parameter)

        return [unit.register_forward_pre_hook(load), unit.register_forward_hook(drop)]

    blocks = set(model._no_split_modules or ())
    handles = [handle for name, unit in _units(model, "", blocks) for handle in hooks(name, unit)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _units(module: torch.nn.Module, name: str, blocks: set[str]) -> Iterator[tuple[str, Any]]:
    """The blocks, and the modules outside them that have weights."""
    if type(module).__name__ in blocks or list(module.parameters(recurse=False)):
        yield name, module
    else:
        for child_name, child in module.named_children():
            yield from _units(child, f"{name}.{child_name}".lstrip("."), blocks)


def _assign(model: torch.nn.Module, name: str, value: Tensor) -> None:
    module, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(module), attribute, value)
