"""SmolLM2-135M-Instruct and distilgpt2, from the Hub."""

import asyncio
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from audition.checkpoint.samples import held_out_texts
from audition.prompting.service_request import ServiceRequest
from audition.serving.decoders import decoder_for
from audition.serving.loading import load_model
from audition.serving.spec import Variant
from audition.storage import StoredFile
from audition.storage.place import manifest_of
from audition.submission.formatter import PRESETS
from tests.serving.test_engine import assert_decodes_like
from tests.support.artifacts import responding
from tests.support.models import checked, conversion, load, logits, mean_kl, token_by_token


@pytest.fixture(scope="module")
def source():
    """Fetched by name, as transformers does: a mirror may not list the files of a commit."""
    stems = ("config", "generation_config", "tokenizer", "tokenizer_config", "special_tokens_map")
    names = ["model.safetensors", *(f"{stem}.json" for stem in stems)]
    paths = [Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)) for name in names]
    (folder,) = {path.parent for path in paths}
    return str(folder)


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


def test_with_no_options_it_gets_its_template_its_name_and_several_lines(
    source, artifact, monkeypatch
):
    manifest_of(list(map(StoredFile.of, artifact.iterdir())), "key", "model", []).write(artifact)
    submission = checked(source, fingerprint=False, temperature=0, max_output_tokens=20).submission
    fields = {name: value for name, value in submission if name in Variant.model_fields}
    question = "Write a poem of four very short lines."
    with responding(artifact.as_uri(), **fields) as responder:
        prompts, engine = [], responder._engine
        complete = engine.complete
        monkeypatch.setattr(engine, "complete", lambda r: prompts.append(r.prompt) or complete(r))
        poem = asyncio.run(responder.reply(ServiceRequest().followed_by("User", question)))
        pirate = ServiceRequest(bot_name="Mara", user_name="Tom", memory="A gruff pirate.")
        named = pirate.followed_by("Tom", "What is your name?")
        assert "Mara" in asyncio.run(responder.reply(named)).model_output
    expected = transformers.AutoTokenizer.from_pretrained(source).apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True
    )
    assert prompts[0] == expected["input_ids"]
    assert "\n" in poem.model_output.strip()


def test_distilgpt2_has_no_template_and_gets_pygmalion():
    submission = checked("distilbert/distilgpt2").submission
    assert submission.formatter == PRESETS["pygmalion"]
    assert submission.generation_params.stopping_words == ["\n"]
