"""Llama repos with the published shapes, whose weights files are headers and holes."""

import json
import math
import struct

import torch
import transformers

from tests.support.models import checked, tokenizer

_FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_SHAPES = {
    "8B": (4096, 14336, 32, 32, 8, 128256),
    "13B": (5120, 13824, 40, 40, 40, 32000),
    "70B": (8192, 28672, 80, 64, 8, 128256),
}


def llama(size, folder):
    values = dict(zip((*_FIELDS, "num_key_value_heads", "vocab_size"), _SHAPES[size], strict=True))
    config = transformers.LlamaConfig(**values, max_position_embeddings=4096, dtype="bfloat16")
    config.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    with torch.device("meta"):
        tensors = transformers.LlamaForCausalLM(config).state_dict()
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + 2 * math.prod(tensor.shape)
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    return folder


def checked_llama(size, folder, **changes):
    found = checked(llama(size, folder), fingerprint=False, **changes)
    assert not found.problems
    return found
