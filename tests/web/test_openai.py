"""Through OpenAI's own client."""

from types import SimpleNamespace

import openai
import pytest
import torch
from transformers import AutoTokenizer

from audition.submission import GenerationParams
from tests.support.artifacts import responding, stored
from tests.support.models import CHATML, load, save, tiny
from tests.support.reciting import byte_tokenizer, reciting

HELLO = [{"role": "user", "content": "Hello"}]


def connect(site, key):
    return site.enter_context(openai.OpenAI(base_url=f"{site.url}/v1", api_key=key, max_retries=0))


def test_it_lists_chats_and_streams(site):
    asked = []
    model = site.deploy("m", lambda request: asked.append(request) or " Ahoy, é!\n\ndata: ")
    site.deploy("other", developer="dev-2")
    client = connect(site, site.key("dev-1"))
    assert [each.id for each in client.models.list()] == [model]
    assert client.models.retrieve(model).owned_by == "dev-1"

    messages = [
        {"role": "system", "content": "A pirate."},
        {"role": "assistant", "content": "Arr.", "name": "Captain"},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    ]
    options = {"model": model, "messages": messages, "seed": 3, "temperature": 0.1, "stop": "END"}
    (choice,) = client.chat.completions.create(**options).choices
    assert (choice.message.content, choice.finish_reason) == ("Ahoy, é!\n\ndata:", "stop")
    assert (asked[0].memory, asked[0].bot_name, asked[0].seed) == ("A pirate.", "Captain", 3)
    assert (asked[0].stop, asked[0].sampling) == (["END"], {})
    turns = [(turn.sender, turn.message) for turn in asked[0].chat_history]
    assert turns == [("Captain", "Arr."), ("User", "Hello")]

    parts = [chunk.choices[0] for chunk in client.chat.completions.create(**options, stream=True)]
    assert "".join(part.delta.content or "" for part in parts) == choice.message.content
    assert parts[-1].finish_reason == "stop"


@pytest.fixture
def real(site, tmp_path):
    """A real engine behind the gateway, and transformers' own greedy continuation to hold it to."""
    repo = save(tiny(), tmp_path / "repo")
    params = GenerationParams(
        temperature=0, best_of=1, max_input_tokens=64, max_output_tokens=12, stopping_words=[]
    )
    uri = stored(repo, tmp_path / "work", "none")
    responder = site.enter_context(
        responding(uri, formatter="tokenizer", generation_params=params, exact=True)
    )
    model = site.deploy("m", generation_params=params, request_overrides=["temperature"])
    site.services[model].replier = responder
    tokenizer = AutoTokenizer.from_pretrained(repo)

    def greedy(ids, most):
        made = load(repo).generate(torch.tensor([ids]), max_new_tokens=most, do_sample=False)
        return made[0, len(ids) :].tolist()

    return model, connect(site, site.key("dev-1")), tokenizer, greedy


def figures(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens


def test_usage_and_finish_reason_are_true_streamed_or_not(real):
    model, client, tokenizer, greedy = real
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    for limit, most in (({}, 12), ({"max_tokens": 5}, 5), ({"max_completion_tokens": 3}, 3)):
        made, options = greedy(ids, most), {"model": model, "messages": HELLO, **limit}
        whole = client.chat.completions.create(**options)
        assert whole.choices[0].message.content == tokenizer.decode(made).rstrip("\ufffd").strip()
        assert whole.choices[0].finish_reason == "length"
        assert figures(whole.usage) == (len(ids), most, len(ids) + most)

        *parts, last = client.chat.completions.create(
            **options, stream=True, stream_options={"include_usage": True}
        )
        assert (parts[-1].choices[0].finish_reason, parts[-1].usage) == ("length", None)
        assert (last.choices, figures(last.usage)) == ([], figures(whole.usage))

    made = greedy(ids, 12)
    word = tokenizer.decode(made[:4])
    stopped = client.chat.completions.create(model=model, messages=HELLO, stop=word)
    assert (stopped.choices[0].finish_reason, stopped.usage.completion_tokens) == ("stop", 4)


@pytest.mark.filterwarnings("ignore:deprecated")  # The route is, at OpenAI.
def test_a_text_completion_continues_the_prompt_as_it_is_written(real):
    model, client, tokenizer, greedy = real
    prompt = "<|im_start|>user\nHello<|im_end|>\nThe"
    ids = tokenizer.encode(prompt)
    whole = client.completions.create(model=model, prompt=prompt, max_tokens=4)
    assert whole.choices[0].text == tokenizer.decode(greedy(ids, 4)).rstrip("\ufffd")
    assert (whole.choices[0].finish_reason, figures(whole.usage)[:2]) == ("length", (len(ids), 4))
    parts = client.completions.create(model=model, prompt=[prompt], max_tokens=4, stream=True)
    assert "".join(part.choices[0].text for part in parts) == whole.choices[0].text
    with pytest.raises(openai.BadRequestError, match="64 tokens"):
        client.completions.create(model=model, prompt="many words " * 100)


def test_a_setting_applies_if_the_submission_allows_it_and_is_otherwise_named(real):
    model, client, *_ = real

    def ask(**options):
        raw = client.chat.completions.with_raw_response.create(
            model=model, messages=HELLO, seed=1, **options
        )
        return raw.parse().choices[0].message.content, raw.headers.get("Audition-Ignored")

    plain, ignored = ask(top_p=1)
    assert ignored is None
    warm, ignored = ask(temperature=2)
    assert (warm != plain, ignored) == (True, None)
    tools = [{"type": "function", "function": {"name": "f"}}]
    extra = {"repetition_penalty": 1.1, "not\r\na name": 1}
    assert ask(max_tokens=99, top_p=0.1, tools=tools, tool_choice="auto", extra_body=extra) == (
        plain,
        "max_tokens, top_p, tools, repetition_penalty",
    )


def test_example_dialogue_and_notes_in_mid_chat_keep_their_speakers_and_places(site):
    asked = []
    model = site.deploy("m", lambda request: asked.append(request) or "Arr.")
    messages = [
        {"role": "system", "content": "A pirate."},
        {"role": "system", "name": "example_user", "content": "Who are you?"},
        {"role": "system", "name": "example_assistant", "content": "The captain."},
        {"role": "system", "content": "[Start a new Chat]"},
        {"role": "assistant", "name": "Mara", "content": "Ahoy."},
        {"role": "system", "content": "It rains."},
        {"role": "user", "content": "Hello"},
    ]
    connect(site, site.key("dev-1")).chat.completions.create(model=model, messages=messages)
    assert asked[0].memory == "A pirate."
    assert asked[0].prompt == "User: Who are you?\nMara: The captain.\n[Start a new Chat]"
    said = [turn.message for turn in asked[0].chat_history]
    assert said == ["Ahoy.", "[System: It rains.]", "Hello"]


def test_its_errors_are_the_clients_own(site):
    model, client = site.deploy("m"), connect(site, site.key("dev-1"))
    with pytest.raises(openai.AuthenticationError, match="revoked"):
        connect(site, "wrong").models.list()
    with pytest.raises(openai.NotFoundError) as missing:
        client.chat.completions.create(model="gpt", messages=HELLO)
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="`n` is not supported"):
        client.chat.completions.create(model=model, messages=HELLO, n=2)
    with pytest.raises(openai.BadRequestError, match="`tool_choice` is not supported"):
        client.chat.completions.create(model=model, messages=HELLO, tool_choice="required")
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
    with pytest.raises(openai.BadRequestError, match="not text"):
        client.chat.completions.create(model=model, messages=picture)


def test_a_thought_is_counted_as_reasoning_and_never_sent(site, tmp_path):
    words = byte_tokenizer(CHATML, ["<|im_start|>", "<|im_end|>"], ["<think>", "</think>"])
    ids = words.encode("<think>hm</think>Yes!<|im_end|>", add_special_tokens=False)
    uri = stored(save(reciting(ids), tmp_path / "repo", words), tmp_path / "work", "none")
    params = GenerationParams(temperature=0, max_thinking_tokens=9)
    responder = site.enter_context(responding(uri, formatter="tokenizer", generation_params=params))
    model = site.deploy("m", generation_params=params)
    site.services[model].replier = responder
    answer = connect(site, site.key("dev-1")).chat.completions.create(model=model, messages=HELLO)
    assert (answer.choices[0].message.content, answer.usage.completion_tokens) == ("Yes!", 9)
    assert answer.usage.completion_tokens_details.reasoning_tokens == 4


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_reply_is_trimmed_before_its_reward_is_asked_for_and_says_why_it_ended(site, tmp_path):
    words = byte_tokenizer(CHATML, ["<|im_start|>", "<|im_end|>"])
    ids = words.encode("Yes! Andmuch<|im_end|>", add_special_tokens=False)
    uri = stored(save(reciting(ids), tmp_path / "repo", words), tmp_path / "work", "none")
    params = GenerationParams(temperature=0, max_output_tokens=8, trim_to_sentence=True)
    responder = site.enter_context(responding(uri, formatter="tokenizer", generation_params=params))
    model, ranked = site.deploy("m", generation_params=params), []
    site.services[model].replier = responder
    responder._reward = SimpleNamespace(score=lambda _, texts, __: ranked.extend(texts) or [1.0])
    client = connect(site, site.key("dev-1"))
    (choice,) = client.chat.completions.create(model=model, messages=HELLO * 4000).choices
    assert (choice.message.content, choice.finish_reason, ranked) == ("Yes!", "length", ["Yes!"])
    (choice,) = client.completions.create(model=model, prompt="#", stop="d").choices
    assert (choice.text, choice.finish_reason) == ("Yes! An", "stop")
    (candidate,) = site.caller("dev-1").post(f"/models/{model}/chat").json()["candidates"]
    assert candidate == {"text": "Yes!", "score": 1, "finish_reason": "length", "trimmed": True}
