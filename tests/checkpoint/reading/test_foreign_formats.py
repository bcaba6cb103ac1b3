"""Formats that cannot be kept are refused by name, with the base that the model card gives."""

import json
import shutil

import pytest
import torch

from tests.support.models import checked, conversion, edit_json, edit_tensors, save, tiny
from tests.support.quantized import refusal

CARD = "---\nlicense: mit\nbase_model: some-lab/Plain-7B\n---\n# A model\n"
WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save(tiny(), tmp_path_factory.mktemp("plain"))


@pytest.fixture
def repo(plain, tmp_path):
    return shutil.copytree(plain, tmp_path / "repo")


def declared(**settings):
    return lambda repo: edit_json(repo / "config.json", quantization_config=settings)


def compressed_fp4(format, **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "float", **weights}}
    return declared(quant_method="compressed-tensors", format=format, config_groups={"g": group})


def holding(part):
    name = f"model.layers.0.mlp.{part}"
    return lambda repo: edit_tensors(repo, lambda tensors: tensors.update({name: torch.ones(2)}))


def renamed_beside_a_stale_index(name):
    def change(repo):
        (repo / WEIGHTS).rename(repo / name)
        index = {"weight_map": {"a": "model-00001-of-00001.safetensors"}}
        (repo / f"{WEIGHTS}.index.json").write_text(json.dumps(index))

    return change


def modelopt_file(repo):
    settings = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}
    (repo / "hf_quant_config.json").write_text(json.dumps(settings))


def gguf_alone(repo):
    (repo / WEIGHTS).rename(repo / "model.Q4_K_M.gguf")
    (repo / "config.json").unlink()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (declared(quant_method="bitsandbytes", _load_in_4bit=True), "bitsandbytes"),
        (declared(quant_method="exl3", bits=4.0), "exl3"),
        (declared(quant_method="mxfp4"), "MXFP4"),
        (declared(quant_method="hqq"), "HQQ"),
        (declared(quant_method="brand-new"), "brand-new"),
        (declared(weights="small"), "does not name"),
        (declared(quant_method="modelopt", quant_algo="NVFP4"), "NVFP4"),
        (declared(quant_method="quark", global_quant_config={"weight": {"dtype": "fp4"}}), "MXFP4"),
        (compressed_fp4("nvfp4-pack-quantized", strategy="tensor_group", group_size=16), "NVFP4"),
        (compressed_fp4("mxfp4-pack-quantized", strategy="group", group_size=32), "MXFP4"),
        (compressed_fp4("mixed-precision", strategy="tensor_group", group_size=16), "NVFP4"),
        (modelopt_file, "NVFP4"),
        (lambda repo: edit_json(repo / "config.json", quantization={"bits": 4}), "MLX"),
        (holding("experts.gate_up_proj_blocks"), "MXFP4"),
        (holding("up_proj.weight_scale_2"), "NVFP4"),
        (holding("up_proj.trellis"), "exl3"),
        (gguf_alone, "GGUF"),
        (renamed_beside_a_stale_index("model.Q8_0.gguf"), "GGUF"),
        (renamed_beside_a_stale_index("output-00001-of-00002.safetensors"), "exl2"),
        (lambda repo: ((repo / WEIGHTS).unlink(), declared(quant_method="aqlm")(repo)), "AQLM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_by_name_with_its_base(change, name, repo):
    change(repo)
    (repo / "README.md").write_text(CARD)
    message = refusal(repo)
    assert name in message.replace(str(repo), "")
    assert "some-lab/Plain-7B" in message


@pytest.mark.parametrize(
    ("card", "bases"),
    [
        ("\ufeff---\r\nbase_model:\r\n- a/one\r\n- b/two\r\n---\r\n", "a/one, b/two"),
        (CARD + "long " * 1_000_000, "some-lab/Plain-7B"),
        ("# No front matter\nbase_model: a/one\n", None),
        ("---\nbase_model: [a/one\n---\n", None),
        ("---\nbase_model: null\n---\n", None),
        ("---\nbase_model: {a: b}\n---\n", None),
        ("---\nbase_model: 'see <b>my site</b>'\n---\n", None),
        (f"---\nbase_model: a/one\ntags: {'x' * 200_000}\n---\n", None),
    ],
    ids=range(8),
)
def test_only_repo_ids_in_sound_front_matter_are_named(card, bases, repo):
    gguf_alone(repo)
    without_a_card = refusal(repo)
    (repo / "README.md").write_bytes(card.encode())
    hint = f" Its model card gives the base as {bases}." if bases else ""
    assert refusal(repo) == without_a_card + hint


def test_the_card_is_no_part_of_an_artifact_but_the_older_template_file_is(repo, tmp_path):
    key = checked(repo).recipes["model"].key
    (repo / "README.md").write_text(CARD)
    assert checked(repo).recipes["model"].key == key
    (repo / "chat_template.json").write_text('{"chat_template": "{{ messages }}"}')
    names = {path.name for path in conversion(repo, tmp_path / "work").write().iterdir()}
    assert names & {"README.md", "chat_template.json"} == {"chat_template.json"}


@pytest.mark.parametrize(
    "name",
    ["consolidated.safetensors", "consolidated-00001-of-00002.safetensors", "consolidated.00.pth"],
)
def test_mistrals_own_format_is_refused_by_name(name, repo):
    (repo / WEIGHTS).rename(repo / name)
    (repo / "config.json").rename(repo / "params.json")
    assert "Mistral's" in refusal(repo, "weights_missing")
