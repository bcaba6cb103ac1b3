"""A preview against transformers' own text and ids, and against a loaded model's replies."""

import asyncio
import json

import pytest
from transformers import AutoTokenizer

from audition import Client
from audition.checkpoint.checking.checked_repos import CheckedRepos
from audition.checkpoint.checking.preview import preview_of
from audition.cli.main import run
from audition.prompting.chat import ChatRequest
from audition.prompting.service_request import ServiceRequest
from audition.submission import GenerationParams, read_source
from audition.submission.policy import Policy
from tests.support.artifacts import responding, stored
from tests.support.models import CHATML, checked, save, tiny, tokenizer

# It would lose the start of a message in which someone types the token, were that not guarded.
SPLITTING = CHATML.replace("m.content", "m.content.split('</s>')[-1]")
HELLO = ChatRequest(memory="A pirate.").followed_by("User", "Hello there")
TURNS = [{"role": "system", "content": "A pirate."}, {"role": "user", "content": "Hello there"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tiny(), tmp_path_factory.mktemp("model"), tokenizer(SPLITTING))


@pytest.fixture(scope="module")
def reward(tmp_path_factory):
    return save(tiny(labels=1), tmp_path_factory.mktemp("reward"))


@pytest.fixture(scope="module")
def repos(model, reward):
    found = CheckedRepos.of(checked(model, reward_repo=str(reward)), Policy())
    return CheckedRepos.model_validate_json(found.model_dump_json())


def previewed(model, repos, request=HELLO, shows_house=True, **changes):
    submission = read_source(model, changes).submission
    return preview_of(submission, request, repos, shows_house=shows_house)


@pytest.mark.parametrize("formatter", [None, "pygmalion"])
def test_a_preview_is_the_services_model_input(model, repos, home, tmp_path, formatter):
    request = HELLO.followed_by("Bot", "Arr. " * 20).followed_by("User", "Is </s> the end?")
    uri, texts = stored(model, tmp_path, "none"), []
    for budget in (1024, 60):
        changes = {"formatter": formatter, "max_input_tokens": budget, "max_output_tokens": 1}
        params = GenerationParams(max_input_tokens=budget, max_output_tokens=1)
        with responding(uri, formatter=formatter or "tokenizer", generation_params=params) as one:
            reply = asyncio.run(one.reply(ServiceRequest(**request.given())))
        here = Client().preview(model, request=request, **changes)
        assert (here.model_input, here.input_tokens) == (reply.model_input, reply.input_tokens)
        texts.append(reply.model_input)
    assert len(texts[1]) < len(texts[0])
    assert previewed(model, repos, request, formatter=formatter).model_input == texts[0]


@pytest.mark.parametrize("message", ["Hello there", "你好 🙂 " * 9, "<s></s>" * 9])
def test_without_the_tokenizer_every_budget_that_would_cut_gets_a_note(model, repos, message):
    request = ChatRequest().followed_by("User", message)
    text = previewed(model, repos, request).model_input
    before, _, after = text.partition(message)
    encode = AutoTokenizer.from_pretrained(model).encode
    tokens = len(encode(before + after, add_special_tokens=False))
    tokens += len(encode(message, add_special_tokens=False, split_special_tokens=True))
    assert "cut" in previewed(model, repos, request, max_input_tokens=tokens - 1).notes[0]
    assert previewed(model, repos, request, max_input_tokens=500).notes == []


def test_the_reward_input_is_its_own_templates_unless_that_is_the_operators(model, reward, repos):
    turns = [*TURNS, {"role": "assistant", "content": "[reply]"}]
    text = AutoTokenizer.from_pretrained(reward).apply_chat_template(turns, tokenize=False)
    assert previewed(model, repos, reward_repo=str(reward)).reward_input == text
    unread = previewed(model, repos, reward_repo="o/other")
    assert (unread.reward_input, "o/other" in unread.notes[0]) == (None, True)

    named = repos.by_role["reward"].model_copy(update={"location": "house:warm"})
    house = CheckedRepos(by_role=repos.by_role | {"reward": named}, default_reward="warm")
    assert previewed(model, house).reward_input == text
    assert previewed(model, house, shows_house=False).reward_input is None
    assert previewed(model, house, best_of=1).reward_input is None


def test_the_command_prints_the_prompt_and_its_tokens(model, home, capsys):
    assert run(["preview", str(model), "--message", "Hello there", "--json"]) == 0
    found, words = json.loads(capsys.readouterr().out), AutoTokenizer.from_pretrained(model)
    options = {"conversation": TURNS[1:], "add_generation_prompt": True}
    assert found["model_input"] == words.apply_chat_template(**options, tokenize=False)
    assert found["input_tokens"] == len(words.apply_chat_template(**options)["input_ids"])
