import asyncio
import platform
from contextlib import closing

import pytest
import torch

from audition.prompting.service_request import ServiceRequest
from audition.serving.models import LoadedModels
from audition.submission import GenerationParams
from tests.support.artifacts import responding, service_spec, stored
from tests.support.models import edit_json, save, tiny, tokenizer
from tests.support.reciting import reciting
from tests.support.scripted import variant_of

REQUEST = ServiceRequest(seed=1).followed_by("User", "Hello")


def reply(uri, formatter="pygmalion", exact=False, **params):
    params = GenerationParams(max_input_tokens=128, max_output_tokens=8, **params)
    with responding(uri, exact=exact, formatter=formatter, generation_params=params) as responder:
        return asyncio.run(responder.reply(REQUEST))


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "gemma", "gpt2", "opt"])
def test_each_architecture_answers_from_its_artifact(kind, tmp_path):
    model = tiny(kind, vocab_size=520)
    answer = reply(stored(save(model, tmp_path / "repo"), tmp_path / "work"), best_of=3)
    assert answer.model_input.endswith("User: Hello\nBot:")
    assert answer.model_output == answer.candidates[0].text != ""
    assert len(answer.candidates) == 3


@pytest.mark.skipif(
    platform.machine() != "x86_64" or torch.cuda.is_available(), reason="float16 is for x86 CPUs"
)
def test_the_exact_setting_moves_only_the_last_digits(tmp_path):
    uri = stored(save(tiny(), tmp_path / "repo"), tmp_path / "work")
    fast, exact = (reply(uri, exact=each, temperature=0).candidates[0] for each in (False, True))
    assert fast.text == exact.text
    assert 0 < abs(fast.score - exact.score) < 0.01


@pytest.mark.parametrize("end", ["<|im_end|>", "</s>", "generation_config", "plain text marker"])
def test_a_reply_ends_at_the_end_of_its_turn_whether_or_not_that_is_eos(end, tmp_path):
    ending = {"generation_config": "Z", "plain text marker": "<Z>"}.get(end, end)
    ids = tokenizer().encode(f"ab{ending}X", add_special_tokens=False)
    repo = save(reciting(ids), tmp_path / "repo")
    formatter = {"bot_template": "{message}<Z>\n"} if end == "plain text marker" else "chatml"
    if end == "generation_config":
        edit_json(repo / "generation_config.json", eos_token_id=[2, ids[-2]], temperature=-1)
    answer = reply(stored(repo, tmp_path / "work"), formatter, temperature=0, stopping_words=[])
    assert answer.model_output == "ab"


def test_no_two_variants_share_a_cached_prompt_and_a_check_leaves_none(tmp_path):
    uri = stored(save(tiny(), tmp_path / "repo"), tmp_path / "work", "none")
    with closing(LoadedModels(service_spec(uri), tmp_path)) as models:
        cache, sizes = models.engine._decoder._prefixes, []
        for name, caller in (("m_v1", None), ("m_v1", ""), ("m_v1", ""), ("m_v2", "")):
            asyncio.run(models.responder(variant_of(name)).reply(REQUEST, caller))
            sizes.append(cache.size)
    assert [size / sizes[1] for size in sizes] == [0, 1, 1, 2]
