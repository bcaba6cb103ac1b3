"""Runs models that are never in memory whole.

Each block's weights are read in just before it runs and dropped just after. Several models take
turns, so they keep up with weights that are still arriving, and only one block is ever held.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from accelerate import init_empty_weights

from audition.checkpoint.quantizing.packing import Tensor
from audition.checkpoint.quantizing.products import linear
from audition.checkpoint.quantizing.turns import BlockTurns
from audition.checkpoint.reading.architecture import body_of, model_class, parse_config
from audition.checkpoint.reading.experts import Experts
from audition.checkpoint.reading.renaming import Renamer
from audition.checkpoint.reading.transformers_private import block_class_names
from audition.checkpoint.recipe import Planned, Recipe

Reader = Callable[[Planned], Tensor]

# The logits that one model holds at once, unless a single text has more.
_LOGITS = 1 << 24


class ParameterReader:
    """Reads a model's parameters, each from one tensor or from its experts' slices."""

    def __init__(self, model: Any, recipe: Recipe, read: Reader, device: torch.device) -> None:
        planned = {tensor.loads_as: tensor for tensor in recipe.tensors}
        for target, origin in model.all_tied_weights_keys.items():
            shared = planned.get(origin) or planned[target]
            planned = {origin: shared, target: shared} | planned
        self._planned, self._read, self._device = planned, read, device
        self.experts = Experts(model, Renamer(model))
        self._slices = {
            s.parameter: found for s, found in self.experts.slices_by_stack(planned).items()
        }

    def tensors(self, name: str) -> list[Planned]:
        names = self._slices[name].values() if name in self._slices else [name]
        return [self._planned[each] for each in names if each in self._planned]

    def value(self, name: str) -> Tensor:
        if name not in self._slices:
            return self._read(self._planned[name])
        found, stack = self._slices[name], self.experts.stacks[name]
        return stack.assembled(lambda each: self._read(self._planned[found[each]]), self._device)


class StreamedModel:
    def __init__(
        self, recipe: Recipe, read: Reader, device: torch.device, turns: BlockTurns
    ) -> None:
        config = parse_config(recipe.config)
        with init_empty_weights(include_buffers=False):
            self._model = model = model_class(config, "model")(config).eval()
        self._parameters, self._turns = ParameterReader(model, recipe, read, device), turns
        for name, buffer in model.named_buffers():
            stored = self._parameters.tensors(name)
            with turns.take(self, stored):
                _assign(model, name, read(stored[0]) if stored else buffer.to(device))
        # Not on `meta`: some models move their inputs to a weight's device before they use it.
        blank = torch.tensor(torch.nan, device=device)
        for name, weight in list(model.named_parameters(remove_duplicate=False)):
            _assign(model, name, torch.nn.Parameter(blank.expand(weight.shape), False))
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                vars(layer)["forward"] = partial(_multiply, layer)
        units = dict(_units(model, "", block_class_names(model)))
        self._read_once = self._tensors_read_once(units)
        for name, unit in units.items():
            self._stream(name, unit)

    @property
    def vocabulary_size(self) -> int:
        return int(self._model.get_input_embeddings().weight.shape[0])

    @torch.no_grad()
    def run_blocks(self, ids: Tensor) -> None:
        """Run the body once over all the texts, and keep its output for `logits`."""
        _, body = body_of(self._model)
        body = getattr(body, "decoder", body)  # OPT, BART and their kin call that directly.
        try:
            self._output = output = body(input_ids=ids, use_cache=False)
        finally:
            self._turns.leave(self)
        self._hidden = output.last_hidden_state
        # The head is more than a matrix in some models (scaling, soft caps), so the model's own
        # forward runs, with the body's result handed back to it.
        body.forward = lambda *args, **kwargs: output

    @torch.no_grad()
    def logits(self, ids: Tensor, texts: slice) -> Tensor:
        self._output.last_hidden_state = self._hidden[texts]
        logits: Tensor = self._model(input_ids=ids[texts], use_cache=False).logits
        return logits.flatten(0, 1).float()

    def _tensors_read_once(self, units: dict[str, torch.nn.Module]) -> set[str]:
        """Name the tensors that a pass reads only once: a block's own, and untied embeddings.

        A model that has more layers than blocks runs its blocks several times.
        """
        kinds = block_class_names(self._model)
        blocks = [name for name, unit in units.items() if type(unit).__name__ in kinds]
        if len(blocks) != getattr(self._model.config, "num_hidden_layers", None):
            return set()
        needs = {
            prefix: {
                tensor.name
                for name, _ in unit.named_parameters(prefix, remove_duplicate=False)
                for tensor in self._parameters.tensors(name)
            }
            for prefix, unit in units.items()
        }
        readers = Counter(name for names in needs.values() for name in names)
        embedding = self._model.get_input_embeddings()
        once = blocks + [name for name, unit in units.items() if unit is embedding]
        return {name for unit in once for name in needs[unit] if readers[name] == 1}

    def _stream(self, prefix: str, unit: torch.nn.Module) -> None:
        empty, turn = dict(unit.named_parameters(prefix, remove_duplicate=False)), ExitStack()
        # An embedding or a head is a model's largest tensor, so it is widened only as it is used.
        widens_itself = type(unit) in (torch.nn.Embedding, torch.nn.Linear)

        def load(*_: object) -> None:
            needed = [tensor for name in empty for tensor in self._parameters.tensors(name)]
            turn.enter_context(self._turns.take(self, needed, last_use=self._read_once))
            for name in empty:
                weight = self._parameters.value(name)
                weight = weight if widens_itself else weight.float()
                _assign(self._model, name, torch.nn.Parameter(weight, False))

        def drop(*_: object) -> None:
            for name, parameter in empty.items():
                _assign(self._model, name, parameter)
            turn.close()

        unit.register_forward_pre_hook(load)
        unit.register_forward_hook(drop, always_call=True)
        if widens_itself:
            unit.register_forward_hook(lambda _, __, rows: rows.float())


def logits_in_step(
    models: Sequence[StreamedModel], ids: Tensor, turns: BlockTurns
) -> Iterator[list[Tensor]]:
    """Run the models side by side, and yield their logits for a few texts at a time."""
    turns.keep_in_step(models)
    with ThreadPoolExecutor(len(models)) as pool:
        try:
            for running in [pool.submit(model.run_blocks, ids) for model in models]:
                running.result()
        except BaseException:
            turns.cancelled = True
            raise
    count = max(1, _LOGITS // (models[0].vocabulary_size * ids.shape[1]))
    for start in range(0, len(ids), count):
        yield [model.logits(ids, slice(start, start + count)) for model in models]


def _multiply(layer: torch.nn.Linear, rows: Tensor) -> Tensor:
    return linear(rows, layer.weight, layer.bias)


def _units(module: torch.nn.Module, name: str, blocks: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the blocks, and the modules outside them that have weights."""
    if type(module).__name__ in blocks or list(module.parameters(recurse=False)):
        yield name, module
    else:
        for child_name, child in module.named_children():
            yield from _units(child, f"{name}.{child_name}".lstrip("."), blocks)


def _assign(model: torch.nn.Module, name: str, value: Tensor) -> None:
    module, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(module), attribute, value)
