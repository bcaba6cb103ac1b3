"""A mixture's experts, which transformers holds in stacks: one 3D parameter for a whole layer.

Quantized, they load only from a tensor for each expert and projection, here called a slice. vLLM
reads the same slices.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from transformers.core_model_loading import Concatenate, MergeModulelist
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from audition.checkpoint.reading.renaming import Renamer
from audition.checkpoint.recipe import Cut, Planned

# In a quantization config's `ignore`. vLLM takes experts to be quantized unless they are named.
ALL_EXPERTS = r"re:.*\.experts(\..*)?$"

_EXPERTS = re.compile(r"[._]experts\.")
_ROUTER = re.compile(r"\.(gate|\w*router\w*|\w*experts?_gate)\.")
_SLICE = re.compile(r"(.*\.)(\d+)(\.\w+\.weight)")
_STACKING = ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])
# The Linear layers that stand in for each stack, where a quantized model has modules for experts.
PROJECTIONS = {
    "gate_up_proj": ("gate_proj", "up_proj"),
    "up_proj": ("up_proj",),
    "down_proj": ("down_proj",),
}


@dataclass(frozen=True)
class ExpertStack:
    """A 3D parameter that can be loaded from slices."""

    parameter: str
    shape: tuple[int, ...]
    templates: tuple[str, ...]
    """The name of each of an expert's slices, with `{}` for its number."""
    as_modules: bool
    """Slices load only when quantized, into Linear layers. The stack itself is transposed."""

    @property
    def slice_shape(self) -> tuple[int, int]:
        _, rows, width = self.shape
        rows, width = (width, rows) if self.as_modules else (rows, width)
        return rows // len(self.templates), width

    def slices(self) -> Iterator["Slice"]:
        for expert in range(self.shape[0]):
            for part in range(len(self.templates)):
                yield Slice(self, expert, part)

    def is_transposed(self, tensor: Planned) -> bool:
        experts, rows, width = self.shape
        return rows != width and tensor.shape == (experts, width, rows)

    def cut(self, tensor: Planned, *, transposed: bool = False) -> Iterator[Planned]:
        """The slices of a tensor that holds this stack whole, or its transpose."""
        for each in self.slices():
            cut = Cut(
                index=each.expert,
                part=each.part,
                parts=len(self.templates),
                transposed=transposed != self.as_modules,
            )
            source = tensor.source.model_copy(update={"shape": self.slice_shape, "cut": cut})
            yield Planned.copy_of(source, each.name)

    def assembled(self, read: Callable[["Slice"], torch.Tensor], device: Any) -> torch.Tensor:
        """In float32."""
        stack, rows = torch.empty(self.shape, device=device), self.slice_shape[0]
        by_rows = stack.transpose(1, 2) if self.as_modules else stack
        for each in self.slices():
            by_rows[each.expert, each.part * rows : (each.part + 1) * rows] = read(each)
        return stack


@dataclass(frozen=True)
class Slice:
    stack: ExpertStack
    expert: int
    part: int

    @property
    def name(self) -> str:
        return self.stack.templates[self.part].format(self.expert)


class Experts:
    def __init__(self, model: Any, renamer: Renamer) -> None:
        self._model, self._renamer = model, renamer
        self.parameters = [
            name
            for name, weight in model.named_parameters()
            if _EXPERTS.search(name) and weight.ndim > 1
            if not isinstance(self._owner(name), torch.nn.Linear)
        ]

    @cached_property
    def stacks(self) -> dict[str, ExpertStack]:
        """By parameter. Experts that are in none cannot be loaded quantized."""
        return {name: stack for name in self.parameters if (stack := self._stack(name))}

    def is_router(self, name: str) -> bool:
        """Whether a weight chooses or weighs the experts."""
        return bool(self.parameters and _ROUTER.search(name) and name.endswith(".weight"))

    def slice(self, name: str) -> Slice | None:
        """What a checkpoint's tensor is a slice of, if of anything."""
        if not (self.parameters and (match := _SLICE.fullmatch(name))):
            return None
        target = self._renamer.target(name)
        stack, part = self.stacks.get(target.name), target.part
        if not target.converter:
            stack, part = self._by_template.get(f"{match[1]}{{}}{match[3]}", (None, 0))
        if stack and int(match[2]) < stack.shape[0]:
            return Slice(stack, int(match[2]), part)
        return None

    def gathered(self, names: Iterable[str]) -> Mapping[ExpertStack, dict[Slice, str]]:
        """The names that are slices, by their stack."""
        found: dict[ExpertStack, dict[Slice, str]] = defaultdict(dict)
        for name in names:
            if each := self.slice(name):
                found[each.stack][each] = name
        return dict(found)

    @cached_property
    def _by_template(self) -> dict[str, tuple[ExpertStack, int]]:
        return {
            template: (stack, part)
            for stack in self.stacks.values()
            for part, template in enumerate(stack.templates)
        }

    def _owner(self, parameter: str) -> Any:
        return self._model.get_submodule(parameter.rpartition(".")[0])

    def _stack(self, parameter: str) -> ExpertStack | None:
        shape = tuple(self._renamer.state[parameter].shape)
        module, _, attribute = parameter.rpartition(".")
        if type(self._owner(parameter)).__name__ in MODULES_TO_PATCH_FOR_QUANTIZATION:
            templates = [f"{module}.{{}}.{name}.weight" for name in PROJECTIONS[attribute]]
            return ExpertStack(parameter, shape, tuple(templates), as_modules=True)
        published = self._renamer.published(parameter)
        templates = []
        for name in sorted(published, key=lambda name: self._renamer.target(name).part):
            target, match = self._renamer.target(name), _SLICE.fullmatch(name)
            if not (match and target.converter and target.name == parameter):
                return None
            steps = [(type(step), getattr(step, "dim", 0)) for step in target.converter.operations]
            if steps not in _STACKING:
                return None
            templates.append(f"{match[1]}{{}}{match[3]}")
        return ExpertStack(parameter, shape, tuple(templates), as_modules=False)
