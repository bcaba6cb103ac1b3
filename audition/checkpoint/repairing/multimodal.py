"""Finds the text model inside a multimodal one: its config, and which tensors are its own."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import transformers
from transformers.core_model_loading import Transpose

from audition.base.errors import RefusedError, summary
from audition.checkpoint.reading.architecture import (
    body_of,
    model_class,
    parse_config,
    refuse_other_head,
    refuse_unknown,
)
from audition.checkpoint.reading.config import eos_ids, media_token_ids, without_code_settings
from audition.checkpoint.reading.renaming import Renamer

_MAPPINGS = (
    transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING,
)
# These text models have no causal class, but equal another model on text, where all the axes of
# their rotary embedding hold the same position. The tests compare each with the whole model.
_SAME_ON_TEXT: dict[str, dict[str, Any]] = {
    "qwen2_vl_text": {"model_type": "qwen2"},
    "qwen2_5_vl_text": {"model_type": "qwen2"},
    "qwen3_vl_text": {"model_type": "qwen3"},
    "qwen3_vl_moe_text": {"model_type": "qwen3_moe", "norm_topk_prob": True},
}
# These settings turn off what a causal class does to its logits and some multimodal ones do not.
_PLAIN_HEAD = {"final_logit_softcapping": None, "logit_scale": 1.0, "logits_scaling": 1.0}
_MODULE_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "targets")


def text_model(repo: str, settings: Mapping[str, Any]) -> "TextModel | None":
    """Return the text model inside a multimodal one, or None if the model is not multimodal."""
    refuse_unknown(repo, settings)
    if not _is_multimodal(settings):
        return None
    try:
        return TextModel(repo, settings)
    except RefusedError:
        raise
    except Exception as error:
        raise _inseparable(repo, f"transformers cannot build it ({summary(error)})") from None


def text_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config that a checked repo's tokenizer loads with, without building a model."""
    if not _is_multimodal(settings):
        return without_code_settings(settings)
    return _text_settings(settings, parse_config(settings).get_text_config())


def _is_multimodal(settings: Mapping[str, Any]) -> bool:
    transformers.logging.set_verbosity_error()
    kind = transformers.CONFIG_MAPPING[settings["model_type"]]
    return bool(kind.sub_configs) and any(kind in mapping for mapping in _MAPPINGS)


class TextModel:
    """The text part of a multimodal model. `settings` is its config as a causal model."""

    def __init__(self, repo: str, settings: Mapping[str, Any]) -> None:
        self._repo = repo
        config = parse_config({k: v for k, v in settings.items() if k != "quantization_config"})
        refuse_other_head(repo, config)
        text = config.get_text_config()
        if text is config or config.is_encoder_decoder:
            raise _inseparable(repo, f"{config.model_type} has no text model apart from the rest")
        if getattr(text, "use_bidirectional_attention", None) in (True, "all"):
            raise _inseparable(repo, "it reads its prompt in both directions")
        self.settings = _text_settings(settings, text)
        causal = model_class(parse_config(self.settings), "model")
        if not causal:
            raise _inseparable(repo, f"transformers has no causal class for {text.model_type}")
        self.settings["architectures"] = [causal.__name__]
        whole_class: Any = next(m for m in _MAPPINGS if type(config) in m)[type(config)]
        with torch.device("meta"):
            whole = whole_class(config)
        self._renamer, self._outer_prefix = Renamer(whole), whole.base_model_prefix
        modules = {module: name for name, module in whole.named_modules()}
        *_, body = (m for m in modules if _is_body(m, text))
        models = (m for m in modules if isinstance(m, transformers.PreTrainedModel))
        head = modules[next(filter(None, (m.get_output_embeddings() for m in models)))]
        self._ties_inside = bool(self.settings.get("tie_word_embeddings"))
        # Before transformers 5, only the text config said it.
        self._ties = self._ties_inside
        if "tie_word_embeddings" in settings:
            self._ties = f"{head}.weight" in whole.all_tied_weights_keys
        alone = self._with_the_same_head(whole, causal)
        self._body = body_of(alone)[0]
        self._head = next(n for n, m in alone.named_modules() if m is alone.get_output_embeddings())
        self._parts = (
            *(f"{self._body}.{name}." for name, _ in body.named_children()),
            f"{self._head}.",
        )
        self._prefixes: dict[str, str] = {modules[body]: self._body, head: self._head}
        self.settings["tie_word_embeddings"] = self._ties

    def names(self, names: Iterable[str]) -> dict[str, str]:
        """Map each name that belongs to the text model to its name there."""
        names = list(names)
        own = {name: renamed for name in names if (renamed := self._name(name))}
        if any(name.startswith(f"{self._body}.") for name in own.values()):
            return own
        # Saved from the causal class, under the whole model's config.
        return {n: n for n in names if f"{n}.".startswith(self._parts)}

    def is_tied(self, names: Iterable[str]) -> bool:
        """Tell whether the head is tied. Where the two configs disagree, a stored head wins."""
        return self._ties and (self._ties_inside or f"{self._head}.weight" not in names)

    def may_be_transposed(self, name: str) -> bool:
        """Tell whether the whole model transposes this tensor where its shape calls for that."""
        converter = self._renamer.target(name).converter
        steps = converter.operations if converter else []
        return len(steps) == 1 and isinstance(steps[0], Transpose) and steps[0].check_dims

    def refuse_converted(self, name: str) -> None:
        """Refuse a tensor that the whole model converts on loading, as the text model won't."""
        if self._renamer.target(name).converter and not self.may_be_transposed(name):
            raise _inseparable(self._repo, f"only the whole model can load {name}")

    def quantization(self, settings: Any, names: Mapping[str, str]) -> Any:
        """Return a quantization config with its modules named as the text model names them."""
        modules = {}
        for name, own in {**names, f"{self._head}.weight": f"{self._head}.weight"}.items():
            for spelling in (name, self._renamer.renamed(name)):
                modules[spelling.rpartition(".")[0]] = own.rpartition(".")[0]

        def renamed(entry: Any) -> list[Any]:
            if not (isinstance(entry, str) and entry.startswith("re:")):
                return [self._name(str(entry)) or entry]
            with contextlib.suppress(re.error):
                meant = {own for name, own in modules.items() if re.match(entry[3:], name)}
                if meant != {own for own in modules.values() if re.match(entry[3:], own)}:
                    return sorted(meant)
            return [entry]

        def walked(value: Any, key: str = "") -> Any:
            if isinstance(value, Mapping):
                return {name: walked(inner, name) for name, inner in value.items()}
            if key in _MODULE_LISTS and isinstance(value, list):
                return list(dict.fromkeys(name for entry in value for name in renamed(entry)))
            return value

        return walked(settings)

    def _name(self, name: str) -> str | None:
        renamed, outer = self._renamer.renamed(f"{name}."), f"{self._outer_prefix}."
        for spelling in (renamed, outer + renamed, renamed.removeprefix(outer), f"{name}."):
            for prefix, own in self._prefixes.items():
                if spelling.startswith(f"{prefix}."):
                    return own + spelling[len(prefix) : -1]
        return None

    def _with_the_same_head(self, whole: Any, causal: Any) -> Any:
        """Build the empty text model, with settings under which its logits equal the whole's."""
        plain = {key: value for key, value in _PLAIN_HEAD.items() if key in self.settings}
        wraps = any(isinstance(module, causal) for module in whole.modules())
        for changes in ({}, plain):
            with torch.device("meta"):
                alone = causal(parse_config(self.settings | changes))
            if wraps or torch.allclose(_finished_logits(alone), _finished_logits(whole)):
                self.settings |= changes
                return alone
        raise _inseparable(self._repo, f"{causal.__name__} would scale its logits otherwise")


def _is_body(module: Any, text: Any) -> bool:
    return isinstance(module, transformers.PreTrainedModel) and type(module.config) is type(text)


def _text_settings(outer: Mapping[str, Any], text: Any) -> dict[str, Any]:
    """Return the full text config, with the settings that only the outer config has."""
    settings = without_code_settings(json.loads(text.to_json_string(use_diff=False)))
    if kin := _SAME_ON_TEXT.get(text.model_type):
        rope = {k: v for k, v in text.rope_parameters.items() if "mrope" not in f"{k}{v}"}
        settings |= {**kin, "rope_parameters": rope}
    given = outer.get("text_config") or {}
    settings["dtype"] = outer.get("dtype") or outer.get("torch_dtype") or settings.get("dtype")
    if outer.get("quantization_config"):
        settings["quantization_config"] = outer["quantization_config"]
    if ends := list(dict.fromkeys(eos_ids(outer) + eos_ids(given))):
        settings["eos_token_id"] = ends if len(ends) > 1 else ends[0]
    # These are kept because they say why their tokens have no rows.
    placeholders = media_token_ids(outer, text.vocab_size)
    for key, value in outer.items():
        is_left_out = key in ("bos_token_id", "pad_token_id") and given.get(key) is None
        has_row = isinstance(value, int) and value < text.vocab_size
        if key in placeholders or (is_left_out and has_row):
            settings[key] = value
    return settings


class _Hidden:
    """Stands in for the output of any model's body."""

    last_hidden_state = torch.ones(1, 1, 1)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.last_hidden_state

    def __getattr__(self, name: str) -> None:
        return None


def _finished_logits(model: Any) -> torch.Tensor:
    """Pass a fixed output of the head through an empty model's last steps. This spoils it."""
    body_of(model)[1].forward = lambda *args, **kwargs: _Hidden()
    model.get_output_embeddings().forward = lambda states: states * torch.tensor([-40.0, 3, 90])
    logits: torch.Tensor = model(input_ids=torch.zeros(1, 1, dtype=torch.long)).logits
    return logits


def _inseparable(repo: str, reason: str) -> RefusedError:
    return RefusedError(
        "not_a_causal_model",
        f"{repo} is multimodal, and its text model cannot be served alone: {reason}.",
        "Submit a text-only, decoder-only language model.",
    )
