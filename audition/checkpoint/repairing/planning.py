"""Plans an artifact's weights from a checkpoint's headers: repairs first, then quantization."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from audition.base.errors import RefusedError, listed
from audition.checkpoint.reading import prequantized
from audition.checkpoint.reading.architecture import Architecture
from audition.checkpoint.reading.config import without_code_settings
from audition.checkpoint.reading.experts import ALL_EXPERTS
from audition.checkpoint.recipe import UNQUANTIZED, Planned, Role, Scheme, SourceTensor
from audition.checkpoint.repairing.adapter import Adapter
from audition.checkpoint.repairing.layout import quantization_config, scheme_for
from audition.checkpoint.repairing.matching import (
    Tensors,
    matched,
    spare_tensors,
    unwrapped,
    with_model_name,
    with_model_names,
)
from audition.checkpoint.repairing.multimodal import TextModel, text_model

# By architecture, the Linear layers that vLLM's code for it can load only unpacked.
_PLAIN_FOR_VLLM = {
    "bloom": ".query_key_value.",
    "gemma3n_text": ".modality_router.",
    "jamba": ".mamba.",
}


@dataclass
class WeightPlan:
    """An artifact's tensors while they are planned: added, then merged, then quantized."""

    repo: str
    role: Role
    config: dict[str, Any]
    architecture: Architecture
    tensors: Tensors = field(default_factory=dict)
    scheme: Scheme = UNQUANTIZED
    quantization_config: dict[str, Any] | None = None
    quantized_count: int = 0
    notes: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)
    retied: dict[str, str] = field(default_factory=dict)
    text: TextModel | None = None
    """The text model of a multimodal repo. `config` and `architecture` are then its own."""
    text_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, repo: str, role: Role, config: Mapping[str, Any]) -> "WeightPlan":
        text = text_model(repo, config) if role == "model" else None
        settings = text.settings if text else config
        plan = cls(
            repo,
            role,
            without_code_settings(settings),
            Architecture(repo, settings, role),
            text=text,
        )
        if text:
            plan.notes.append(
                f"{repo} is multimodal. Only its text model is stored and served, as a "
                f"{settings['architectures'][0]}."
            )
        named = plan.architecture.class_name
        # transformers goes by `model_type`. vLLM goes by this, for its code and for what it serves.
        if role == "model" and plan.config.get("architectures") != [named]:
            plan.config["architectures"] = [named]
            plan.notes.append(f"The config of {repo} is stored with {named} as its architecture.")
        return plan

    def add_tensors(self, stored: Mapping[str, SourceTensor]) -> None:
        """Add the checkpoint's tensors under repaired names, without those that never run."""
        tensors = {key: Planned.copy_of(tensor) for key, tensor in stored.items()}
        tensors = unwrapped(self.repo, tensors, self._count_known, self.notes)
        named = self._text_tensors(self.text, tensors) if self.text else tensors.items()
        self.tensors = with_model_names(self.repo, named, self.architecture)
        self._name_tied_weights()
        self.spare = spare_tensors(self.tensors, self.architecture)
        for name in self.spare:
            del self.tensors[name]
        if self.spare:
            self.notes.append(
                f"Left out the parts of {self.repo} that transformers does not run, such as layers "
                f"for multi-token prediction: {listed(self.spare, 2)}."
            )

    def merge(self, adapter: Adapter) -> None:
        was_tied = bool(getattr(self.architecture.config, "tie_word_embeddings", False))
        if changes := adapter.config_changes(self.architecture, self.role):
            self.config |= changes
            self.architecture = Architecture(self.repo, self.config, self.role)
        if adapter.changes_experts(self.architecture):
            self.tensors = self._with_experts_apart()
        self.tensors = adapter.merged(self.tensors, self.architecture, was_tied=was_tied)

    def quantize(self, profile: str) -> None:
        architecture = self.architecture
        prequantized.refuse_undeclared(self.repo, self.tensors)
        self.tensors = matched(self.repo, self.tensors, architecture, self.role)
        if profile == "none":
            return
        tensors = self._with_experts_apart()
        chosen = [tensor for tensor in tensors.values() if self._is_quantizable(tensor)]
        if obstacle := self._obstacle(chosen):
            self.notes.append(f"{self.repo} is stored unquantized: {obstacle}.")
            return
        if len(architecture.experts.stacks) < len(architecture.experts.parameters):
            self.notes.append(
                f"The experts of {self.repo} are stored unquantized: transformers cannot load "
                f"those of {self.config['model_type']} otherwise. Its other layers are quantized."
            )
        self.scheme = scheme_for(profile, (tensor.shape[1] for tensor in chosen))
        self.tensors = tensors | {t.name: t.model_copy(update={"quantize": True}) for t in chosen}
        self._write_config(chosen)

    def declare(self, quantized: list[Planned]) -> None:
        """Write the config by which tensors that arrived quantized load, or refuse them."""
        if obstacle := self._obstacle(quantized):
            raise RefusedError(
                "cannot_quantize",
                f"{self.repo} cannot be served quantized: {obstacle}.",
                "Submit the unquantized model.",
            )
        self._write_config(quantized)

    def _write_config(self, quantized: list[Planned]) -> None:
        experts, names = self.architecture.experts, {t.loads_as for t in quantized}
        plain = [name for name in self.architecture.linear_weights if name not in names]
        # A router that is no Linear layer to transformers is one to vLLM, under its stored name.
        for tensor in self.tensors.values():
            if experts.is_router(tensor.loads_as) and tensor.loads_as not in names:
                plain += [tensor.loads_as, tensor.name]
        ignored = [name.removesuffix(".weight") for name in dict.fromkeys(plain)]
        if experts.parameters and not experts.slices_by_stack(names):
            ignored.append(ALL_EXPERTS)
        self.quantization_config = quantization_config(self.scheme, ignored)
        self.quantized_count = sum(tensor.count for tensor in quantized)

    @property
    def layout(self) -> str | None:
        """A hash of the plan for the recipe's key, or None if the files and scheme decide it."""
        tensors = self.tensors.values()
        has_experts = bool(self.architecture.experts.parameters)
        renamed = any(t.quantize and (t.parameter or has_experts) for t in tensors)
        partly = self.scheme.bits and self.config["model_type"] in _PLAIN_FOR_VLLM
        if not (self.spare or self.retied or renamed or partly):
            return None
        choices = [sorted((t.name, t.quantize) for t in tensors), self.quantization_config]
        return hashlib.sha256(json.dumps(choices, sort_keys=True).encode()).hexdigest()

    def _name_tied_weights(self) -> None:
        """Store a tied head as the embeddings if they are absent. vLLM fills only the other way."""
        self.retied = self.architecture.tied_stand_ins(self.tensors)
        for stand_in, name in self.retied.items():
            tensor = self.tensors.pop(stand_in)
            self.tensors[name] = with_model_name(name, tensor, self.architecture)
            self.notes.append(
                f"{stand_in} of {self.repo} is stored as {name}, which it is tied to."
            )

    def _count_known(self, names: list[str]) -> int:
        own = self.text.names(names).values() if self.text else names
        return sum(map(self.architecture.reads, own))

    def _text_tensors(self, text: TextModel, tensors: Tensors) -> list[tuple[str, Planned]]:
        self.text_names = text.names(tensors)
        tied = text.is_tied(self.text_names.values())
        if tied != self.config["tie_word_embeddings"]:
            self.config["tie_word_embeddings"] = tied
            self.architecture = Architecture(self.repo, self.config, self.role)
        named: list[tuple[str, Planned]] = []
        spare = set(self.architecture.spare(list(self.text_names.values())))
        for name, own in self.text_names.items():
            tensor, parameter = tensors[name], self.architecture.parameter(own)
            if parameter or not (self.architecture.reads(own) or own in spare):
                text.refuse_converted(name)
            stack = self.architecture.experts.stacks.get(parameter or "")
            if stack and text.may_be_transposed(name) and stack.is_transposed(tensor):
                named += [(each.name, each) for each in stack.cut(tensor, transposed=True)]
            else:
                named.append((own, tensor))
        return named

    def _with_experts_apart(self) -> Tensors:
        """Return the tensors with stacked experts cut apart, as `save_pretrained` stores them."""
        architecture, stacks = self.architecture, self.architecture.experts.stacks
        shapes = {t.loads_as: t.shape for t in self.tensors.values()}
        whole = {name for name, stack in stacks.items() if shapes.get(name) == stack.shape}
        if not whole:
            return self.tensors
        apart: list[Planned] = []
        for tensor in self.tensors.values():
            parameter = architecture.parameter(tensor.name)
            if parameter in whole:
                apart += stacks[parameter].cut(tensor)
                continue
            name = architecture.renamer.published(parameter)[0] if parameter else tensor.name
            if name != parameter and parameter and architecture.parameter(name) == parameter:
                tensor = tensor.model_copy(update={"name": name, "parameter": parameter})
            apart.append(tensor)
        return {tensor.name: tensor for tensor in apart}

    def _is_quantizable(self, tensor: Planned) -> bool:
        architecture, parameter = self.architecture, tensor.loads_as
        if architecture.experts.slice(tensor.name):
            return True
        plain = _PLAIN_FOR_VLLM.get(self.config["model_type"])
        return (
            parameter in architecture.linear_weights
            and parameter != architecture.head
            and not (plain and plain in parameter)
            and not architecture.experts.is_router(parameter)
            and not re.match(ALL_EXPERTS.removeprefix("re:"), parameter)
        )

    def _obstacle(self, quantized: list[Planned]) -> str | None:
        """Say why transformers could not load the model with these tensors quantized, if so."""
        architecture, experts = self.architecture, self.architecture.experts
        names = {tensor.name for tensor in quantized}
        cannot = f"transformers cannot load {self.config['model_type']} with quantized weights"
        # Whatever loading assembles or splits, it then expects to find packed, and can only stack.
        for name in self.tensors:
            converted = architecture.renamer.target(name).converter and name.endswith(".weight")
            if (
                converted
                and architecture.reads(name)
                and not (name in names and experts.slice(name))
            ):
                return f"{cannot} beside {name}"
        if not quantized:
            return (
                "compressed-tensors holds only Linear layers, and this architecture has none "
                "(GPT-2's projections are Conv1D)"
            )
        linear = [t.loads_as for t in quantized if not experts.slice(t.name)]
        return None if architecture.loads_without(linear) else cannot
