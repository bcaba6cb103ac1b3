"""Each of these fails when a private name of transformers moves or changes its meaning."""

import json
import math
import re

import torch
import transformers

from audition.checkpoint.reading import transformers_private
from tests.support.models import tiny


def test_special_floats_are_decoded_as_transformers_writes_them():
    written = json.loads(transformers.LlamaConfig(limit=[math.inf]).to_json_string())
    assert written["limit"] != [math.inf]
    assert transformers_private.decode_special_floats(written)["limit"] == [math.inf]


def test_a_model_names_the_tensors_that_it_skips():
    patterns = transformers_private.ignored_tensor_patterns(tiny("qwen3_5_text"))
    assert any(re.search(pattern, "mtp.fc.weight") for pattern in patterns)


def test_a_model_names_its_blocks():
    model = tiny()
    assert transformers_private.block_class_names(model) == {type(model.model.layers[0]).__name__}


def test_a_model_says_whether_it_is_recurrent():
    kinds = ("llama", "mamba", "qwen3_5_text")
    assert [transformers_private.keeps_a_state(tiny(kind)) for kind in kinds] == [False, True, True]


def test_modules_that_are_initialized_already_are_initialized_again():
    model = tiny()
    before = model.lm_head.weight.clone()
    model.initialize_weights()
    assert torch.equal(model.lm_head.weight, before)
    transformers_private.initialize_again(model)
    assert not torch.equal(model.lm_head.weight, before)
