"""SmolLM2-135M-Instruct, from the Hub."""

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from audition.checkpoint.samples import held_out_texts
from audition.serving.decoders import decoder_for
from audition.serving.loading import load_model
from tests.serving.test_engine import assert_decodes_like
from tests.support.models import conversion, load, logits, mean_kl, token_by_token


@pytest.fixture(scope="module")
def source():
    needed = ["*.json", "model.safetensors", "merges.txt"]
    return snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=needed, ignore_patterns="*/*"
    )


@pytest.fixture(scope="module")
def artifact(source, tmp_path_factory):
    return conversion(source, tmp_path_factory.mktemp("smollm2"), "w8").write()


@pytest.fixture(scope="module")
def in_transformers(artifact):
    return load(artifact)


def test_w8_loads_in_plain_transformers_within_a_mean_kl_of_0_005(
    source, artifact, in_transformers
):
    texts = transformers.AutoTokenizer.from_pretrained(artifact)(held_out_texts()[:4])["input_ids"]
    ids = torch.tensor([text[:192] for text in texts])
    assert 0 < mean_kl(logits(load(source), ids), logits(in_transformers, ids)) <= 0.005


def test_and_through_the_engine_as_it_serves_by_default(source, artifact):
    texts = transformers.AutoTokenizer.from_pretrained(artifact)(held_out_texts())["input_ids"]
    ids = torch.tensor([text[:48] for text in texts])
    decoder = decoder_for(load_model(artifact, "model"), half=True)
    assert 0 < mean_kl(logits(load(source), ids), token_by_token(decoder, ids)) <= 0.005


def test_the_engines_logits_match_transformers_on_the_artifact(artifact, in_transformers):
    assert_decodes_like(
        in_transformers, decoder_for(load_model(artifact, "model").cpu().float()), steps=7
    )
