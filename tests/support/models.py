"""Tiny random models of real architectures, and ways to damage their checkpoints."""

import json
from functools import cache

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from audition.checkpoint.checking.preflight import preflight
from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.quantizing.quality import TOKENS_PER_TEXT
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.samples import held_out_texts
from audition.submission import read_source
from audition.submission.policy import Policy

VOCABULARY_SIZE = 512
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
IDS = torch.tensor([[1, 40, 300, 7, 99, 250, 18, 411, 65, 123, 77, 8]])

_COMMON = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    # Large enough that attention and position matter to the logits.
    "initializer_range": 0.1,
}
_GROUPED = {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
_ROUTED = {**_GROUPED, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
_LOCAL = {**_GROUPED, "num_experts_per_tok": 2, "num_local_experts": 4}
_SHARED = {"num_experts": 4, "shared_expert_intermediate_size": 32}
_DEEPSEEK = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
_TOWER = {
    **dict.fromkeys(("num_hidden_layers", "depth"), 1),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_heads"), 2),
    **dict.fromkeys(("hidden_size", "intermediate_size", "embed_dim", "out_hidden_size"), 32),
    **dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 32),
    "position_embedding_size": 32,
}
_EXTRAS = {
    "deepseek_v3": {
        **_ROUTED,
        **_DEEPSEEK,
        "num_key_value_heads": 4,
        "kv_lora_rank": 32,
        "q_lora_rank": 32,
        "qk_rope_head_dim": 16,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
    "gemma4_text": {
        **_GROUPED,
        "global_head_dim": 32,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
        "vocab_size_per_layer_input": VOCABULARY_SIZE,
        "hidden_size_per_layer_input": 32,
    },
    "glm4_moe": {**_ROUTED, **_DEEPSEEK},
    "gpt_oss": _LOCAL,
    "granitemoe": _LOCAL,
    "llama4_text": {**_LOCAL, "intermediate_size": 96, "intermediate_size_mlp": 128},
    "mixtral": _LOCAL,
    "olmoe": {**_ROUTED, "num_experts": 4},
    "phimoe": _LOCAL,
    "qwen2_moe": {**_ROUTED, **_SHARED},
    "qwen3_5_moe_text": {**_ROUTED, **_SHARED, **_DELTA_NET},
    "qwen3_5_text": {**_GROUPED, **_DELTA_NET},
    "qwen3_moe": {**_ROUTED, "num_experts": 4},
    "qwen2_vl_text": {"intermediate_size": 128, "num_key_value_heads": 2, **_MROPE},
    "qwen2_5_vl_text": {"intermediate_size": 128, "num_key_value_heads": 2, **_MROPE},
    "qwen3_vl_text": {**_GROUPED, **_MROPE},
    "qwen3_vl_moe_text": {**_ROUTED, **_MROPE, "num_experts": 4},
    "bert": {"intermediate_size": 128, "max_position_embeddings": 96},
    "roberta": {"intermediate_size": 128, "max_position_embeddings": 96},
    "gemma3_text": {
        **_GROUPED,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gpt2": {"max_position_embeddings": 256},
    "gpt_neox": {"intermediate_size": 128},
    "mamba": {},
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "mistral": {**_GROUPED, "sliding_window": 7},
    "opt": {"ffn_dim": 128, "word_embed_proj_dim": 64},
}


@cache
def _backend():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<|endoftext|>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(held_out_texts(), trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return backend.to_str()


def tokenizer(chat_template=CHATML):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_backend()),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<|endoftext|>",
        chat_template=chat_template,
    )


def tiny(kind="llama", *, labels=None, seed=0, **changes):
    """A causal model or, with `labels`, a sequence classifier."""
    torch.manual_seed(seed)
    settings = {**_COMMON, **_EXTRAS.get(kind, _GROUPED), **changes}
    config = transformers.AutoConfig.for_model(kind, **settings)
    if labels:
        config.num_labels = labels
        return transformers.AutoModelForSequenceClassification.from_config(config).eval()
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_multimodal(kind, text_kind=None, text=None, **changes):
    """A tiny text model beside towers of one narrow layer. `text` changes the former."""
    torch.manual_seed(0)
    usual = transformers.AutoConfig.for_model(kind)
    text_kind = text_kind or usual.text_config.model_type
    settings = {**_COMMON, **_EXTRAS.get(text_kind, _GROUPED), **(text or {})}
    parts = {"text_config": {**settings, "model_type": text_kind}}
    for name in usual.sub_configs.keys() - parts.keys():
        if tower := getattr(usual, name):
            own = tower.to_dict()
            parts[name] = own | {key: size for key, size in _TOWER.items() if key in own}
    config = transformers.AutoConfig.for_model(kind, **parts, **changes)
    return transformers.AutoModelForMultimodalLM.from_config(config).eval()


def long(*values, **options):
    """A case that `make test` leaves out."""
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.long], **options)


def held_out_ids(folder):
    """The text on which the quality gate measures."""
    texts = transformers.AutoTokenizer.from_pretrained(folder)(held_out_texts())["input_ids"]
    return torch.tensor([ids[:TOKENS_PER_TEXT] for ids in texts])


def save(model, folder, words=None, **options):
    model.save_pretrained(folder, **options)
    (words or tokenizer()).save_pretrained(folder)
    return folder


def edit_tensors(folder, change, name="model.safetensors"):
    """`change` alters the dict in place, or returns another."""
    tensors = {key: value.clone() for key, value in load_file(folder / name).items()}
    changed = change(tensors)
    save_file(changed if isinstance(changed, dict) else tensors, folder / name, {"format": "pt"})


def edit_json(path, *removed, **changes):
    document = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({k: v for k, v in document.items() if k not in removed}))


def checked(source, access=None, policy=None, fingerprint=True, **changes):
    submission = read_source(source, changes).submission
    return preflight(submission, access or HubAccess(), policy or Policy(), fingerprint=fingerprint)


def conversion(source, scratch, quantization="none", role="model", access=None, **changes):
    found = checked(source, access, quantization=quantization, **changes)
    assert not found.problems
    return DirectConversion(found.recipes[role], access or HubAccess(), scratch)


def load(folder, auto=transformers.AutoModelForCausalLM):
    """With plain transformers, which must find every weight and no other."""
    model, report = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


@torch.no_grad()
def logits(model, ids=IDS):
    return model(input_ids=ids).logits.float()


@torch.inference_mode()
def token_by_token(decoder, ids):
    """An engine's logits after every token of each row."""
    caches = [decoder.new_cache() for _ in ids]
    steps = [decoder.step(list(zip(caches, each[:, None, None], strict=True))) for each in ids.T]
    return torch.stack([torch.cat(step) for step in steps], 1).cpu()


def mean_kl(source_logits, other_logits):
    wanted = source_logits.log_softmax(-1)
    return (wanted.exp() * (wanted - other_logits.log_softmax(-1))).sum(-1).mean().item()
