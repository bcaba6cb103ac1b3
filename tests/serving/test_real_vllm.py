"""Our flags, requests and artifacts, held against vLLM's own parser, request model and loader.

This covers what a CPU cannot serve. test_engine_contract.py serves the rest.
"""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from audition.base.errors import PermanentError
from audition.checkpoint.reading.architecture import context_length
from audition.records import Placement
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.vllm import ENVIRONMENT, VllmEngine, command, request_body
from audition.serving.vllm_artifact import VllmArtifact
from audition.submission import GenerationParams
from tests.conformance.shrinking import HEAD_WIDTHS, tiny_config, tiny_model
from tests.support.artifacts import service_spec, with_only_the_head
from tests.support.models import conversion, edit_json, edit_tensors, save, tiny, tiny_multimodal
from tests.support.real_vllm import NEEDS_VLLM, VllmRefusalError, vllm_probe

pytestmark = NEEDS_VLLM

UP = "model.layers.1.mlp.up_proj.weight"
MODELS = {
    "llama": tiny,
    "tied llama": lambda: tiny(tie_word_embeddings=True),
    "mistral": lambda: tiny("mistral"),
    "qwen2": lambda: tiny("qwen2"),
    "qwen3": lambda: tiny("qwen3"),
    "phi3": lambda: tiny("phi3"),
    "gemma3": lambda: tiny("gemma3_text"),
    "multimodal gemma3": lambda: tiny_multimodal("gemma3"),
    "gpt2": lambda: tiny("gpt2"),
    "gpt_neox": lambda: tiny("gpt_neox"),
    "gemma4": lambda: tiny("gemma4_text"),
    "gemma3n": lambda: tiny_model(tiny_config("gemma3n_text", HEAD_WIDTHS[0])),
    "bloom": lambda: tiny_model(tiny_config("bloom", HEAD_WIDTHS[0])),
    "jamba": lambda: tiny_model(tiny_config("jamba", HEAD_WIDTHS[0])),
    # Its published configs have this setting, which only vLLM reads.
    "deepseek_v3": lambda: tiny("deepseek_v3", topk_method="noaux_tc"),
    "glm4_moe": lambda: tiny("glm4_moe"),
    "gpt_oss": lambda: tiny("gpt_oss"),
    "llama4": lambda: tiny("llama4_text"),
    "mixtral": lambda: tiny("mixtral"),
    "qwen2_moe": lambda: tiny("qwen2_moe"),
    "qwen3_moe": lambda: tiny("qwen3_moe"),
}


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    with vllm_probe(tmp_path_factory.mktemp("probe")) as ask:
        yield ask


def artifact_of(model, work, quantization="none", change=lambda repo: None):
    change(save(model, work / "repo"))
    return conversion(work / "repo", work, quantization).write()


def serving(folder, tokens=32, **fields):
    spec = service_spec(engine="vllm", context_tokens=tokens, **fields)
    return command(spec, VllmArtifact.read(folder), 8000)


def assert_loads_whole(found):
    assert (found["runner"], found["unread"], found["unfilled"]) == ("generate", [], [])


def test_it_is_the_release_of_the_serving_image(vllm):
    dockerfile = (Path(__file__).parents[2] / "docker/serving.Dockerfile").read_text()
    assert vllm("version").partition("+")[0] == re.search(r"VLLM_VERSION=v(\S+)", dockerfile)[1]


def test_it_reads_each_of_its_variables_that_we_set(vllm):
    names = [name for name in ENVIRONMENT if name.startswith("VLLM_")]
    assert vllm("unknown_variables", [*names, "VLLM_MADE_UP"]) == ["VLLM_MADE_UP"]


def test_it_takes_every_flag_as_we_mean_it(vllm, tmp_path):
    placement = Placement(
        gpu_class="a", gpu_count=4, bytes_per_gpu=1, engine_share=0.8, cached_candidates=1024
    )
    arguments = serving(artifact_of(tiny(), tmp_path), placement=placement)
    meant = {
        "host": "127.0.0.1",
        "port": 8000,
        "served_model_name": ["model"],
        "hf_overrides": {"architectures": ["LlamaForCausalLM"], "model_max_length": 2048},
        "generation_config": "vllm",
        "max_model_len": 32,
        "max_num_seqs": 1024,
        "tensor_parallel_size": 4,
        "gpu_memory_utilization": 0.8,
        "enable_prefix_caching": True,
        "disable_uvicorn_access_log": True,
    }
    assert len(meant) == sum(each.startswith("--") for each in arguments)
    assert vllm("parse", arguments).items() >= meant.items()
    for wrong in ("--best-of=4", "--max-model=136"):
        with pytest.raises(VllmRefusalError, match="unknown flags"):
            vllm("parse", [*arguments, wrong])


def test_it_takes_every_field_of_a_request_as_we_mean_it(vllm, tmp_path):
    arguments = serving(artifact_of(tiny(), tmp_path))
    same = {
        "temperature": 2,
        "top_p": 0.9,
        "min_p": 0.05,
        "presence_penalty": 2,
        "frequency_penalty": -2,
        "repetition_penalty": 0.1,
    }
    params = GenerationParams(best_of=64, max_output_tokens=7, top_k=10**12, **same)
    words = [f"word {n}" for n in range(129)]  # The submission's, the request's and the format's.
    request = CompletionRequest([1, 2], params, -(2**63) + 1, Ending(str, {0, 511}, words))
    body = request_body(request)
    meant = {"n": 64, "max_tokens": 7, "stop": words, "stop_token_ids": [0, 511], "logprobs": 0}
    assert vllm("sampling", arguments, body).items() >= {"unknown": [], **same, **meant}.items()
    assert vllm("sampling", arguments, body | {"best_of": 4})["unknown"] == ["best_of"]
    for outside in (-1, 512):
        body = request_body(replace(request, ending=Ending(str, {outside}, ())))
        with pytest.raises(VllmRefusalError, match="out-of-vocab"):
            vllm("sampling", arguments, body)


@pytest.mark.parametrize("quantization", ["none", "w8", "w4"])
@pytest.mark.parametrize("kind", MODELS)
def test_it_reads_every_tensor_and_fills_every_parameter(vllm, kind, quantization, tmp_path):
    found = vllm("load", serving(artifact_of(MODELS[kind](), tmp_path, quantization)))
    assert_loads_whole(found)
    assert bool(found["packed"]) == (quantization != "none" and kind != "gpt2")


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "dynamic", "factor": 4.0},
        {"rope_type": "yarn", "factor": 4.0},
        {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512},
        {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 512},
    ],
    ids=lambda rope: "-".join(map(str, rope.values())),
)
def test_it_takes_the_whole_context_and_we_know_how_much_its_rope_covers(vllm, rope, tmp_path):
    model = tiny(rope_parameters={"rope_theta": 10000.0, **rope}, max_sequence_length=1024)
    folder, context = artifact_of(model, tmp_path), context_length(model.config)
    found = vllm("load", serving(folder, context))
    assert context > 1024
    assert found["rope_positions"] == (VllmArtifact.read(folder).most_tokens or context)


def test_a_missing_a_skipped_and_a_misnamed_tensor_are_each_noticed(vllm, tmp_path):
    folder = artifact_of(tiny(), tmp_path, "w4")
    skipped = "model.layers.0.self_attn.rotary_emb.inv_freq"
    edit_tensors(folder, lambda ts: {k: v for k, v in ts.items() if k != f"{UP}_packed"})
    edit_tensors(folder, lambda ts: ts.update({skipped: torch.ones(8)}))
    found = vllm("load", serving(folder))
    assert found["unfilled"] == ["model.layers.1.mlp.gate_up_proj.weight_packed"]
    assert found["unread"] == [skipped]
    edit_tensors(folder, lambda ts: ts.update({f"{UP}_scales": ts.pop(f"{UP}_scale")}))
    with pytest.raises(VllmRefusalError, match="MergedColumnParallelLinear"):
        vllm("load", serving(folder))


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "gpt2", "gpt_neox"])
def test_a_repo_with_only_its_tied_head_gets_embeddings(vllm, kind, tmp_path):
    model = tiny(kind, tie_word_embeddings=True)
    assert_loads_whole(
        vllm("load", serving(artifact_of(model, tmp_path, "w8", with_only_the_head)))
    )


def test_it_would_leave_the_embeddings_of_such_a_repo_unfilled(vllm, tmp_path):
    with_only_the_head(save(tiny(tie_word_embeddings=True), tmp_path))
    arguments = command(service_spec(), VllmArtifact(tmp_path), 8000)
    assert vllm("load", arguments)["unfilled"] == ["model.embed_tokens.weight"]


@pytest.mark.parametrize(("kind", "bare"), [("qwen3", "Qwen3Model"), ("gpt2", "GPT2Model")])
def test_a_config_that_names_a_bare_model_is_served_as_a_causal_one(vllm, kind, bare, tmp_path):
    def name_it(folder):
        edit_json(folder / "config.json", architectures=[bare])

    folder = artifact_of(tiny(kind), tmp_path, change=name_it)
    by_hand = [each for each in serving(folder) if not each.startswith("--hf-overrides")]
    assert_loads_whole(vllm("load", by_hand))
    name_it(folder)  # As an artifact that was stored with its config unrepaired.
    assert vllm("load", by_hand)["runner"] == "pooling"
    assert_loads_whole(vllm("load", serving(folder)))


@pytest.mark.parametrize(
    ("changes", "said"),
    [({}, "RwkvForCausalLM.* not supported"), ({"model_type": "newer"}, "`newer`")],
    ids=["neither way", "newer than its transformers"],
)
def test_an_architecture_that_it_cannot_run_is_named(changes, said, tmp_path):
    artifact = VllmArtifact.read(artifact_of(tiny("rwkv"), tmp_path))
    edit_json(artifact.folder / "config.json", **changes)
    with pytest.raises(PermanentError, match=f"unsupported_architecture.*{said}"):
        VllmEngine(service_spec(engine="vllm"), artifact)
