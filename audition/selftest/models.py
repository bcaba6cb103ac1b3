"""Builds the checks' tiny random models, and loads them with plain transformers as a reference."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from audition.base.errors import RefusedError
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role
from audition.submission import Submission
from audition.submission.policy import Policy
from audition.submission.schema import Quantization

_SPECIAL = ("<pad>", "<s>", "</s>")
VOCABULARY_SIZE = len(_SPECIAL) + 256
_COMMON: dict[str, Any] = {
    "vocab_size": VOCABULARY_SIZE,
    "num_hidden_layers": 2,
    "max_position_embeddings": 4096,
    "pad_token_id": 0,
    # Large enough that attention and position matter to the result.
    "initializer_range": 0.06,
}
_CONFIGS: dict[str, dict[str, Any]] = {
    # Its widths are multiples of w4's groups, and its heads have a size that real models use.
    "chat": {
        "model_type": "llama",
        "hidden_size": 256,
        "intermediate_size": 384,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    # As many heads as a real one, since attention's memory goes by their number.
    "causal reward": {
        "model_type": "llama",
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_labels": 1,
    },
    "encoder reward": {
        "model_type": "bert",
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_attention_heads": 4,
        "num_labels": 1,
    },
}
_POLICY = Policy(calibration_tokens=64)


class TinyModels:
    """The models, saved under `folder` when first asked for, and the device under test."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self._conversions: dict[Path, Any] = {}

    def source(self, name: str = "chat", dtype: torch.dtype = torch.bfloat16) -> Path:
        """Return the folder of a model as its author would have saved it."""
        folder = self.folder / f"{name}-{dtype}"
        if not (folder / "tokenizer.json").exists():
            from transformers import AutoConfig

            torch.manual_seed(0)
            config = AutoConfig.for_model(**_COMMON, **_CONFIGS[name])
            auto = _auto_class("model" if name == "chat" else "reward")
            auto.from_config(config).to(dtype).save_pretrained(folder)
            _tokenizer().save_pretrained(folder)
        return folder

    def converted(self, profile: Quantization, dtype: torch.dtype = torch.bfloat16) -> Any:
        """Check and convert the chat model as a deploy does. Returns the `DirectConversion`."""
        from audition.checkpoint.checking.preflight import preflight
        from audition.checkpoint.quantizing.direct import DirectConversion
        from audition.storage.folder import remove_folder

        scratch = self.folder / f"{profile}-{dtype}"
        if scratch not in self._conversions:
            submission = Submission(model_repo=str(self.source(dtype=dtype)), quantization=profile)
            found = preflight(submission, HubAccess(), _POLICY)
            if found.problems:
                raise RefusedError.of(found.problems)
            remove_folder(scratch)  # Of an earlier check that failed.
            conversion = DirectConversion(found.recipes["model"], HubAccess(), scratch)
            conversion.write()
            self._conversions[scratch] = conversion
        return self._conversions[scratch]


def reference(folder: Path, role: Role = "model") -> Any:
    """Load a model in float32 on the CPU, with none of Audition's code and no fused attention."""
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return _auto_class(role).from_pretrained(folder, **options)


def _auto_class(role: Role) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

    return AutoModelForCausalLM if role == "model" else AutoModelForSequenceClassification


def _tokenizer() -> Any:
    """Make a tokenizer with one token for each byte."""
    from transformers import PreTrainedTokenizerFast

    tokens = (*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()))
    backend = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    named = dict(zip(("pad_token", "bos_token", "eos_token"), _SPECIAL, strict=True))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **named)
