"""Plans the merge of a PEFT LoRA adapter onto its base, tensor by tensor."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from audition.base.errors import RefusedError, listed
from audition.checkpoint.reading.architecture import Architecture
from audition.checkpoint.recipe import LoraUpdate, Planned, Role, SourceTensor
from audition.checkpoint.repairing.matching import Tensors
from audition.checkpoint.repairing.multimodal import TextModel

_LORA_KEY = re.compile(
    r"(.+)\.lora_(?:embedding_)?(A|B|magnitude_vector)(?:\.default)?(?:\.weight)?"
)
_PEFT_INFIX = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")
# Options under which an adapter is not "base + scale * B @ A".
_UNMERGEABLE = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)
# Other initialisations (PiSSA, OLoRA, LoftQ…) train against a changed copy of the base.
_PLAIN_INITIALISATIONS = (True, False, None, "gaussian", "eva", "orthogonal")


class Adapter:
    """A LoRA adapter's tensors and settings. Refuses one that cannot be merged exactly."""

    def __init__(
        self,
        repo: str,
        settings: Mapping[str, Any],
        tensors: Mapping[str, SourceTensor],
        text: TextModel | None = None,
    ) -> None:
        """`text` is given for a multimodal base. Changes to its other parts are left out."""
        self._repo, self._settings = repo, settings
        self._refuse_unmergeable()
        self._updates: dict[str, dict[str, SourceTensor]] = defaultdict(dict)
        self._replacements: dict[str, SourceTensor] = {}
        for key, stored in tensors.items():
            name = re.sub(r"^(module\.|_orig_mod\.)*(base_model\.model\.)?", "", key)
            if match := _LORA_KEY.fullmatch(name):
                self._updates[match[1]][match[2]] = stored
            elif ".original_module." not in name:
                self._replacements[_PEFT_INFIX.sub("", name)] = stored
        if not self._updates:
            raise self._mismatch("it has no LoRA tensors")
        # Its config's patterns are for the names that it was trained under.
        self._trained_as: dict[str, str] = {}
        if text:
            own = text.names([*self._updates, *self._replacements])
            self._trained_as = {new: old for old, new in own.items()}
            self._updates = {own[n]: parts for n, parts in self._updates.items() if n in own}
            self._replacements = {own[n]: t for n, t in self._replacements.items() if n in own}
            if not self._updates:
                raise self._mismatch("it has no LoRA tensors for the text model")

    def config_changes(self, base: Architecture, role: Role) -> dict[str, Any]:
        """Return what the adapter changes in its base's config: vocabulary, tying and labels."""
        changes: dict[str, Any] = {}
        replaced = {base.parameter(name): stored for name, stored in self._replacements.items()}
        touched = {*replaced, *(base.parameter(f"{module}.weight") for module in self._updates)}
        ends = {base.embedding, base.head} - {None}
        if rows := [replaced[name].shape[0] for name in ends if name in replaced]:
            changes["vocab_size"] = rows[0]
        # PEFT changes the embeddings and the head apart, even where the base shares them.
        stays_tied = self._settings.get("ensure_weight_tying") and base.embedding in touched
        if base.head and touched & ends and not stays_tied:
            changes["tie_word_embeddings"] = False
        for name in ("score.weight", "classifier.weight", "classifier.out_proj.weight"):
            if role == "reward" and name in self._replacements:
                labels = [f"LABEL_{n}" for n in range(min(self._replacements[name].shape[0], 100))]
                changes["id2label"] = {str(n): label for n, label in enumerate(labels)}
                changes["label2id"] = {label: n for n, label in enumerate(labels)}
        return changes

    def changes_experts(self, base: Architecture) -> bool:
        """Tell whether it was trained on experts as Linear layers, as before transformers 5."""
        slices = (base.experts.slice(f"{module}.weight") for module in self._updates)
        return any(each and not each.stack.as_modules for each in slices)

    def merged(self, base: Tensors, architecture: Architecture, *, was_tied: bool) -> Tensors:
        """Return the base's tensors with the adapter's updates and replacements planned in."""
        tensors = {
            _canonical_name(name, architecture) or name: tensor for name, tensor in base.items()
        }
        embedding, head = architecture.embedding, architecture.head
        tied = getattr(architecture.config, "tie_word_embeddings", False)
        if was_tied and head and embedding in tensors and head not in tensors:
            tensors[head] = Planned.copy_of(tensors[embedding].source, head)
        for name, stored in self._replacements.items():
            parameter = self._parameter(name, architecture)
            tensors[parameter] = Planned.copy_of(stored, parameter)
        for module, parts in self._updates.items():
            parameter = self._parameter(f"{module}.weight", architecture)
            if parameter not in tensors:
                raise self._mismatch(f"the base has no {parameter}")
            lora = self._lora(
                module, parts, tensors[parameter], architecture.is_transposed(parameter)
            )
            tensors[parameter] = tensors[parameter].model_copy(update={"lora": lora})
        if missing := self._targeted_but_untouched(tensors, architecture):
            raise self._mismatch(f"it targets {listed(missing, 3)}, and has no tensors for that")
        return {t.name: t for name, t in tensors.items() if not (tied and name == head)}

    def _targeted_but_untouched(self, tensors: Tensors, base: Architecture) -> list[str]:
        """List targeted layers that an incomplete upload lost, unless the config narrows them."""
        settings, targets = self._settings, self._settings.get("target_modules")
        if settings.get("layers_to_transform") is not None or settings.get("exclude_modules"):
            return []
        if isinstance(targets, list):
            targets = rf"(.*\.)?({'|'.join(re.escape(str(target)) for target in targets)})"
        with_experts = self.changes_experts(base)
        untouched = [
            name.removesuffix(".weight")
            for name, tensor in tensors.items()
            if re.search(r"\.\d+\.", name) and len(tensor.shape) == 2
            if not tensor.lora and tensor.source not in self._replacements.values()
            if with_experts or not (base.experts.slice(name) or base.experts.is_router(name))
        ]
        try:
            return [module for module in untouched if re.fullmatch(str(targets), module)]
        except re.error:
            raise self._mismatch("target_modules in its config is malformed") from None

    def _lora(
        self, module: str, parts: dict[str, SourceTensor], weight: Planned, transposed: bool
    ) -> LoraUpdate:
        a, b = parts.get("A"), parts.get("B")
        if not a or not b or len(a.shape) != 2 or len(b.shape) != 2 or not a.shape[0]:
            raise self._mismatch(f"{module} lacks a usable lora_A or lora_B")
        rank, shape = a.shape[0], (b.shape[0], a.shape[1])
        if b.shape[1] != rank or weight.shape != (shape[::-1] if transposed else shape):
            raise self._mismatch(f"{module} is {list(weight.shape)} there, {list(shape)} here")
        if rank != self._setting("r", "rank_pattern", module):
            raise self._mismatch(f"{module} has rank {rank}, unlike adapter_config.json")
        alpha = self._setting("lora_alpha", "alpha_pattern", module)
        scale = alpha / (math.sqrt(rank) if self._settings.get("use_rslora") else rank)
        magnitude = parts.get("magnitude_vector")
        if bool(magnitude) != bool(self._settings.get("use_dora")):
            raise self._mismatch(f"{module} disagrees with use_dora in adapter_config.json")
        return LoraUpdate(a=a, b=b, scale=scale, transposed=transposed, magnitude=magnitude)

    def _setting(self, name: str, overrides: str, module: str) -> float:
        patterns = self._settings.get(overrides) or {}
        module = self._trained_as.get(module, module)
        with contextlib.suppress(TypeError, ValueError, AttributeError, re.error):
            matches = (v for p, v in patterns.items() if re.fullmatch(rf"(.*\.)?({p})", module))
            value = float(next(matches, self._settings.get(name, 8)))
            if math.isfinite(value):
                return value
        raise self._mismatch(f"{name} or {overrides} in its config is malformed")

    def _parameter(self, name: str, architecture: Architecture) -> str:
        if parameter := _canonical_name(name, architecture):
            return parameter
        raise self._mismatch(f"the base has no {name}")

    def _refuse_unmergeable(self) -> None:
        settings = self._settings
        reasons = [option for option in _UNMERGEABLE if settings.get(option)]
        kind, start = settings.get("peft_type", "LORA"), settings.get("init_lora_weights")
        if kind != "LORA":
            reasons.append(f"peft_type {kind!r:.40}")
        if start not in _PLAIN_INITIALISATIONS:
            reasons.append(f"init_lora_weights {start!r:.40}")
        if reasons:
            raise RefusedError(
                "adapter_unsupported",
                f"The adapter {self._repo} uses {', '.join(reasons)}, which Audition cannot merge.",
                "Merge it with PEFT's `merge_and_unload()`, and submit the result.",
            )

    def _mismatch(self, reason: str) -> RefusedError:
        return RefusedError(
            "adapter_mismatch",
            f"The adapter {self._repo} does not fit its base: {reason}.",
            "Check that adapter_config.json is the one saved with it and names the right base.",
        )


def _canonical_name(name: str, architecture: Architecture) -> str | None:
    """Return one name for all the spellings of a parameter, or of an expert's slice."""
    each = architecture.experts.slice(name)
    return each.name if each else architecture.parameter(name)
