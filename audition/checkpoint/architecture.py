"""What a config calls for, learnt by building the model with no weights in it."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.pytorch_utils import Conv1D

from audition.checkpoint.config import defused
from audition.checkpoint.recipe import Role
from audition.errors import RefusedError, summary

MAX_LAYERS = 1000

Shape = tuple[int, ...]

_OTHER_HEADS = re.compile(r"For(\w+Classification|QuestionAnswering|MaskedLM)$")


@dataclass(frozen=True)
class Fit:
    """How a set of tensors differs from what the architecture needs."""

    missing: list[str]
    unexpected: list[str]
    misshapen: dict[str, tuple[Shape, Shape]]  # (found, needed)


def model_class(config: Any, role: Role) -> Any:
    if role == "reward":
        return transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING.get(type(config), None)
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)


def parse_config(settings: Mapping[str, Any]) -> Any:
    # Decoding is what `from_pretrained` does to {"__float__": "Infinity"}. It also copies.
    config_class = transformers.CONFIG_MAPPING[settings["model_type"]]
    return config_class.from_dict(config_class._decode_special_floats(defused(settings)))


def context_length(config: Any) -> int | None:
    names = ("max_position_embeddings", "max_seq_len", "seq_length")
    lengths = (getattr(config, name, None) for name in names)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


class Architecture:
    def __init__(self, repo: str, settings: Mapping[str, Any], role: Role) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        _refuse_unknown(repo, settings)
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
        self._state = self._model.state_dict()
        self._modules = dict(self._model.named_modules())
        transforms = get_model_conversion_mapping(self._model)
        self._renamings = [t for t in transforms if isinstance(t, WeightRenaming)]
        self._converters = [t for t in transforms if isinstance(t, WeightConverter)]

    def fit(self, shapes: Mapping[str, Shape]) -> Fit:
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
        return Fit(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]), misshapen)

    def parameter(self, name: str) -> str | None:
        """The parameter that a tensor loads into unchanged, if there is one."""
        prefix = self._model.base_model_prefix
        renamed, converter = rename_source_key(
            name, self._renamings, self._converters, prefix, self._state
        )
        if converter is None and renamed in self._state:
            return str(renamed)
        return name if name in self._state else None

    def fused_parameters(self, names: Iterable[str]) -> list[str]:
        """Experts' weights, and those that loading assembles from several tensors."""
        direct = {self.parameter(name) for name in names}
        return [
            name
            for name, weight in self._model.named_parameters()
            if (name not in direct and name not in (self.embedding, self.head))
            or (weight.ndim == 3 and "expert" in name)
        ]

    def loads_without(self, weights: Iterable[str]) -> bool:
        """Whether loading survives these being packed. Some models' set-up code reads them."""
        with torch.device("meta"):
            model = type(self._model)(copy.deepcopy(self.config))
        for name in weights:
            del model.get_submodule(name.removesuffix(".weight")).weight
        for module in model.modules():
            module._is_hf_initialized = False
        try:
            model.initialize_weights()
        except AttributeError:
            return False
        return True

    def shape(self, parameter: str) -> Shape | None:
        return tuple(self._state[parameter].shape) if parameter in self._state else None

    def is_transposed(self, parameter: str) -> bool:
        """True where a weight is laid out as (inputs, outputs)."""
        module = self._modules.get(parameter.removesuffix(".weight"))
        return isinstance(module, Conv1D | torch.nn.Embedding)

    @property
    def linear_weights(self) -> list[str]:
        modules = self._modules.items()
        return [f"{name}.weight" for name, module in modules if isinstance(module, torch.nn.Linear)]

    @property
    def embedding(self) -> str | None:
        return self._weight_of(self._model.get_input_embeddings())

    @property
    def head(self) -> str | None:
        return self._weight_of(self._model.get_output_embeddings())

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self._model.parameters())

    @property
    def heads(self) -> tuple[int, int]:
        """The attention heads, and those of them that keep keys and values."""
        heads = getattr(self.config, "num_attention_heads", None) or 1
        return heads, getattr(self.config, "num_key_value_heads", None) or heads

    @property
    def input_widths(self) -> list[int]:
        """Of the linear layers, which tensor parallelism may cut."""
        return sorted({self._state[name].shape[1] for name in self.linear_weights})

    @property
    def cached_values_per_token(self) -> int:
        config, (heads, kept) = self.config, self.heads
        width = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 0) // heads
        return int(2 * getattr(config, "num_hidden_layers", 0) * kept * width)

    def _weight_of(self, wanted: object) -> str | None:
        return next(
            (f"{n}.weight" for n, module in self._modules.items() if module is wanted), None
        )


def _refuse_unknown(repo: str, settings: Mapping[str, Any]) -> None:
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
        raise RefusedError(
            "not_a_reward_model",
            f"{repo} {detail}; a reward model is a sequence classifier with one or two labels.",
            "Choose such a classifier, or leave `reward_repo` out.",
        )
    encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    )
    if not usable or encoder or config.is_encoder_decoder or _OTHER_HEADS.search(named):
        raise RefusedError(
            "not_a_causal_model",
            f"{repo} is a {named}, not a causal text model.",
            "Submit a text-only, decoder-only language model.",
        )


def _invalid(repo: str, reason: str) -> RefusedError:
    return RefusedError(
        "config_invalid",
        f"config.json in {repo} does not describe a model: {reason}.",
        "Restore the config.json that was saved with these weights.",
    )
