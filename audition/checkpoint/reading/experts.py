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
_ROUTER = re.compile(r"\.(gate|\w*router\w*)(\.|$)")
_SHARED_EXPERT_GATE = re.compile(r"\.\w*experts?_gate\.")
_SLICE = re.compile(r"(.*\.)(\d+)(\.\w+\.weight)")
_STACKING = ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])
# The Linear layers that stand in for each stack, where a quantized model has modules for experts.
PROJECTIONS = {
    "gate_up_proj": ("gate_proj", "up_proj"),
    "up_proj": ("up_proj",),
    "down_proj": ("down_proj",),
}


def names_router(name: str) -> bool:
    """Tell whether a module or tensor of a mixture is, or is inside, a router of its experts."""
    return bool(_ROUTER.search(name))


@dataclass(frozen=True)
class ExpertStack:
    """A 3D parameter that can be loaded from slices."""

    parameter: str
    shape: tuple[int, ...]
    templates: tuple[str, ...]
    """The name of each of an expert's slices, with `{}` for its number."""
    as_modules: bool
    """Whether slices load only when quantized, into Linear layers. Such a stack is transposed."""

    @property
    def slice_shape(self) -> tuple[int, int]:
        _, rows, width = self.shape
        rows, width = (width, rows) if self.as_modules else (rows, width)
        return rows // len(self.templates), width

    def slices(self) -> Iterator["ExpertSlice"]:
        for expert in range(self.shape[0]):
            for part in range(len(self.templates)):
                yield ExpertSlice(self, expert, part)

    def is_transposed(self, tensor: Planned) -> bool:
        experts, rows, width = self.shape
        return rows != width and tensor.shape == (experts, width, rows)

    def cut(self, tensor: Planned, *, transposed: bool = False) -> Iterator[Planned]:
        """Yield the slices of a tensor that holds this whole stack, or its transpose."""
        for each in self.slices():
            cut = Cut(
                index=each.expert,
                part=each.part,
                parts=len(self.templates),
                transposed=transposed != self.as_modules,
            )
            source = tensor.source.model_copy(update={"shape": self.slice_shape, "cut": cut})
            yield Planned.copy_of(source, each.name)

    def assembled(self, read: Callable[["ExpertSlice"], torch.Tensor], device: Any) -> torch.Tensor:
        """Read every slice, and return the stack in float32."""
        stack, rows = torch.empty(self.shape, device=device), self.slice_shape[0]
        by_rows = stack.transpose(1, 2) if self.as_modules else stack
        for each in self.slices():
            by_rows[each.expert, each.part * rows : (each.part + 1) * rows] = read(each)
        return stack


@dataclass(frozen=True)
class ExpertSlice:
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
        """The stacks, by parameter name. Experts that are in none cannot be loaded quantized."""
        return {name: stack for name in self.parameters if (stack := self._stack(name))}

    def is_router(self, name: str) -> bool:
        """Tell whether a weight chooses or weighs the experts."""
        routes = names_router(name) or _SHARED_EXPERT_GATE.search(name)
        return bool(self.parameters and routes and name.endswith(".weight"))

    def slice(self, name: str) -> ExpertSlice | None:
        """Return the slice that a checkpoint's tensor holds, or None if it is no slice."""
        match = _SLICE.fullmatch(name)
        if not (self.parameters and match):
            return None
        target = self._renamer.target(name)
        stack, part = self.stacks.get(target.name), target.part
        if not target.converter:
            stack, part = self._by_template.get(f"{match[1]}{{}}{match[3]}", (None, 0))
        if stack and int(match[2]) < stack.shape[0]:
            return ExpertSlice(stack, int(match[2]), part)
        return None

    def slices_by_stack(self, names: Iterable[str]) -> Mapping[ExpertStack, dict[ExpertSlice, str]]:
        """Pick out the names that are slices, and group them by their stack."""
        found: dict[ExpertStack, dict[ExpertSlice, str]] = defaultdict(dict)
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
