"""Learns which tensors a config calls for, by building its model with no weights."""

import copy
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from audition.base.errors import RefusedError, summary
from audition.checkpoint.reading import transformers_private
from audition.checkpoint.reading.config import without_code_settings
from audition.checkpoint.reading.experts import Experts
from audition.checkpoint.reading.renaming import Renamer
from audition.checkpoint.recipe import Role

MAX_LAYERS = 1000

Shape = tuple[int, ...]

# They have a causal class, but read in both directions or predict several tokens at once.
_NOT_CAUSAL = ("prophetnet", "xlnet")
_OTHER_HEADS = re.compile(r"For(\w+Classification|QuestionAnswering|MaskedLM)$")
_LAYER = re.compile(r"(?:model\.)?layers\.(\d+)\.")
_PREDICTION_MODULE = re.compile(r"(model\.)?mtp[._]")
_PREDICTION_LAYER = re.compile(_LAYER.pattern + r"(eh_proj|enorm|hnorm|shared_head)\.")


@dataclass(frozen=True)
class TensorMismatch:
    """How a set of tensors differs from what the architecture needs."""

    missing: list[str]
    unexpected: list[str]
    misshapen: dict[str, tuple[Shape, Shape]]  # (found, needed)


def model_class(config: Any, role: Role) -> Any:
    """Return transformers' class for a config in this role, or None if it has none."""
    if role == "reward":
        return transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING.get(type(config), None)
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    # transformers lists Mistral 4's causal class only among the multimodal ones.
    listed: Any = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    is_causal = listed and listed.__name__.endswith("ForCausalLM") and not config.sub_configs
    return listed if is_causal else None


def parse_config(settings: Mapping[str, Any]) -> Any:
    """Build transformers' config object from config.json, without settings that could run code."""
    decoded = transformers_private.decode_special_floats(without_code_settings(settings))
    return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(decoded)


def body_of(model: Any) -> tuple[str, Any]:
    """Return the name and module of the model without its head, which `base_model` can miss."""
    if model.base_model is not model:
        return model.base_model_prefix, model.base_model
    children = model.named_children()
    return next(
        (c for c in children if isinstance(c[1], transformers.PreTrainedModel)), ("", model)
    )


def context_length(config: Any) -> int | None:
    """Return the most tokens in one text, with the rope's scaling counted."""
    names = ("max_position_embeddings", "max_seq_len", "seq_length")
    lengths = (getattr(config, name, None) for name in names)
    length = next((length for length in lengths if isinstance(length, int) and length > 0), None)
    # A rope for each type of layer, as Gemma 3's, has no factor here: its length is scaled already.
    rope = getattr(config, "rope_parameters", None) or {}
    if length and rope.get("factor") and rope.get("rope_type") in ("linear", "dynamic", "yarn"):
        original = rope.get("original_max_position_embeddings") or length
        return max(length, int(original * rope["factor"]))
    return length


class Architecture:
    """A model with no weights, which says what tensors it needs. Refuses an unusable config."""

    def __init__(self, repo: str, settings: Mapping[str, Any], role: Role) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        refuse_unknown(repo, settings)
        try:
            self.config = parse_config({**settings, "quantization_config": None})
            del self.config.quantization_config
            _refuse_other_purpose(repo, self.config, role)
            with torch.device("meta"):
                self._model = model_class(self.config, role)(copy.deepcopy(self.config))
        except RefusedError:
            raise
        except Exception as error:
            raise _invalid(repo, summary(error)) from None
        self.renamer = Renamer(self._model)
        self.experts = Experts(self._model, self.renamer)
        self._state = self.renamer.state
        self._modules = dict(self._model.named_modules())

    def mismatch(
        self, shapes: Mapping[str, Shape], quantized: Collection[str] = ()
    ) -> TensorMismatch:
        """Compare a checkpoint's tensors with those that the model needs.

        Experts' slices are checked here, because transformers stacks whatever it finds of them.
        """
        rest, missing, misshapen = dict(shapes), [], {}
        whole = {self.parameter(name) for name in shapes}
        unexpected = [name for name in shapes if self._is_stray_slice(name)]
        for name in unexpected:
            del rest[name]
        for stack, found in self.experts.slices_by_stack(shapes).items():
            names = list(found.values())
            if stack.parameter in whole or (stack.as_modules and names[0] not in quantized):
                unexpected += names
            else:
                rest[stack.parameter] = stack.shape
                missing += [each.name for each in stack.slices() if each not in found]
            for name in names:
                shape = rest.pop(name)
                if shape != stack.slice_shape:
                    misshapen[name] = (shape, stack.slice_shape)
        mismatch = self._loaded_empty(rest)
        return TensorMismatch(
            mismatch.missing + missing,
            mismatch.unexpected + unexpected,
            mismatch.misshapen | misshapen,
        )

    def _is_stray_slice(self, name: str) -> bool:
        """Tell whether a tensor belongs to an expert that the config does not count."""
        target = self.renamer.target(name)
        stacked = target.converter and target.name in self.experts.stacks
        return bool(stacked and not self.experts.slice(name))

    def _loaded_empty(self, shapes: Mapping[str, Shape]) -> TensorMismatch:
        """Let transformers load empty tensors, so that its own renaming and tying rules decide."""
        _, report = type(self._model).from_pretrained(
            None,
            config=copy.deepcopy(self.config),
            state_dict={name: torch.empty(shape, device="meta") for name, shape in shapes.items()},
            device_map="meta",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        misshapen = {name: (tuple(a), tuple(b)) for name, a, b in sorted(report["mismatched_keys"])}
        return TensorMismatch(
            sorted(report["missing_keys"]), sorted(report["unexpected_keys"]), misshapen
        )

    def parameter(self, name: str) -> str | None:
        """Return the parameter that a tensor loads into unchanged, if there is one."""
        target = self.renamer.target(name)
        if target.converter is None and target.name in self._state:
            return target.name
        return name if name in self._state else None

    def reads(self, name: str) -> bool:
        """Tell whether a tensor loads into the model, unchanged or not."""
        return self.renamer.target(name).name in self._state or bool(self.experts.slice(name))

    def spare(self, names: Collection[str]) -> list[str]:
        """Return the tensors of parts that are never built, such as multi-token prediction."""
        patterns = transformers_private.ignored_tensor_patterns(self._model)
        count = getattr(self.config, "num_hidden_layers", MAX_LAYERS)
        # Prediction layers have tensors of their own. Any other extra layer is a mismatch.
        predicting = {int(match[1]) for match in map(_PREDICTION_LAYER.match, names) if match}

        def is_spare(name: str) -> bool:
            ignored = any(re.search(pattern, name) for pattern in patterns)
            if layer := _LAYER.match(name):
                return int(layer[1]) >= count and (ignored or int(layer[1]) in predicting)
            return bool(ignored or _PREDICTION_MODULE.match(name)) and not self.reads(name)

        return list(filter(is_spare, names))

    def tied_stand_ins(self, names: Collection[str]) -> dict[str, str]:
        """Map each tensor that stands in for an absent weight, by being tied to it, to its name."""
        stored, tied = {self.parameter(n): n for n in names}, self._model.all_tied_weights_keys
        absent = {of: stored[n] for n, of in tied.items() if n in stored and of not in stored}
        return {name: self.renamer.published(of)[0] for of, name in absent.items()}

    def loads_without(self, weights: Iterable[str]) -> bool:
        """Tell whether the model loads with these weights packed. Some set-up code reads them."""
        with torch.device("meta"):
            model = type(self._model)(copy.deepcopy(self.config))
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        for name in weights:
            if name in tied:  # Zamba's shared blocks. Tying looks for the plain weight.
                return False
            del model.get_submodule(name.removesuffix(".weight")).weight
        try:
            transformers_private.initialize_again(model)
        except AttributeError:
            return False
        return True

    def shape(self, name: str) -> Shape | None:
        """Return the shape that a tensor must have, under either spelling of its name."""
        if each := self.experts.slice(name):
            return each.stack.slice_shape
        parameter = self.parameter(name)
        return tuple(self._state[parameter].shape) if parameter else None

    def is_transposed(self, parameter: str) -> bool:
        """Tell whether a weight is laid out as (inputs, outputs)."""
        module = self._modules.get(parameter.removesuffix(".weight"))
        return isinstance(module, Conv1D | torch.nn.Embedding)

    @cached_property
    def linear_weights(self) -> list[str]:
        modules = self._modules.items()
        return [f"{name}.weight" for name, module in modules if isinstance(module, torch.nn.Linear)]

    @property
    def embedding(self) -> str | None:
        return self._weight_of(self._model.get_input_embeddings())

    @cached_property
    def head(self) -> str | None:
        return self._weight_of(self._model.get_output_embeddings())

    @property
    def class_name(self) -> str:
        return type(self._model).__name__

    @property
    def is_recurrent(self) -> bool:
        return transformers_private.keeps_a_state(self._model)

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self._model.parameters())

    @property
    def heads(self) -> tuple[int, int]:
        """The number of attention heads, and the number of key and value heads."""
        found = [_heads(layer) for layer in self._layer_configs]
        return math.gcd(*(heads for heads, _ in found)), math.gcd(*(kept for _, kept in found))

    @property
    def input_widths(self) -> list[int]:
        """The input widths of the linear layers and experts, which tensor parallelism may cut."""
        widths = {self._state[name].shape[1] for name in self.linear_weights}
        return sorted(widths | {stack.slice_shape[1] for stack in self.experts.stacks.values()})

    @property
    def cached_values_per_token(self) -> int:
        layers = self._layer_configs
        values = 0
        for layer in layers:
            heads, kept = _heads(layer)
            width = getattr(layer, "head_dim", None) or getattr(layer, "hidden_size", 0) // heads
            values += 2 * kept * width
        return int(values * getattr(self.config, "num_hidden_layers", 0) / len(layers))

    @property
    def _layer_configs(self) -> list[Any]:
        """Each layer's config where they differ, as Gemma 4's do, and else the one for all."""
        return list(self.config.per_layer_config) if self.config.is_heterogeneous else [self.config]

    def _weight_of(self, wanted: object) -> str | None:
        return next(
            (f"{n}.weight" for n, module in self._modules.items() if module is wanted), None
        )


def _heads(config: Any) -> tuple[int, int]:
    heads = getattr(config, "num_attention_heads", None) or 1
    return heads, getattr(config, "num_key_value_heads", None) or heads


def refuse_unknown(repo: str, settings: Mapping[str, Any]) -> None:
    """Refuse a config that transformers does not know, or that is too large to build."""
    kind = settings.get("model_type")
    if not isinstance(kind, str):
        raise _invalid(repo, "it has no model_type")
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in settings:
            raise RefusedError(
                "custom_code",
                f"{repo} needs its own Python code (model_type {kind!r:.80}, with an auto_map), "
                "and a repo's code is never run.",
                "Submit a model whose architecture is built into transformers.",
            )
        raise RefusedError(
            "unsupported_architecture",
            f"{repo}'s model_type {kind!r:.80} is not in transformers {transformers.__version__}.",
            "Submit a model whose architecture is built into transformers.",
        )
    layers = settings.get("num_hidden_layers", settings.get("n_layer"))
    if isinstance(layers, int) and layers > MAX_LAYERS:
        raise _invalid(repo, f"it asks for {layers:,} layers, and the limit is {MAX_LAYERS:,}")


def _refuse_other_purpose(repo: str, config: Any, role: Role) -> None:
    named = (config.architectures or [config.model_type])[0]
    multimodal = any(getattr(config, part, None) for part in ("vision_config", "audio_config"))
    usable = model_class(config, role) is not None and not multimodal
    if role == "reward":
        if usable and config.num_labels in (1, 2):
            return
        detail = f"has {config.num_labels} labels" if usable else f"is a {named}"
        detail += ", which is multimodal" if multimodal else ""
        raise RefusedError(
            "not_a_reward_model",
            f"{repo} {detail}; a reward model is a sequence classifier with one or two labels.",
            "Choose such a classifier, or leave `reward_repo` out.",
        )
    kind, masked = config.model_type, type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    encoder = (masked or kind == "bert-generation") and not getattr(config, "is_decoder", False)
    if not usable or encoder or kind in _NOT_CAUSAL or config.is_encoder_decoder:
        raise _not_causal(repo, named)
    refuse_other_head(repo, config)


def refuse_other_head(repo: str, config: Any) -> None:
    if config.architectures and _OTHER_HEADS.search(config.architectures[0]):
        raise _not_causal(repo, config.architectures[0])


def _not_causal(repo: str, named: str) -> RefusedError:
    return RefusedError(
        "not_a_causal_model",
        f"{repo} is a {named}, not a causal text model.",
        "Submit a decoder-only language model.",
    )


def _invalid(repo: str, reason: str) -> RefusedError:
    return RefusedError(
        "config_invalid",
        f"config.json in {repo} does not describe a model: {reason}.",
        "Restore the config.json that was saved with these weights.",
    )
