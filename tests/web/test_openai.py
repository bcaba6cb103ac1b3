"""Through OpenAI's own client."""

import openai
import pytest

HELLO = [{"role": "user", "content": "Hello"}]


def connect(site, key):
    return site.enter_context(openai.OpenAI(base_url=f"{site.url}/v1", api_key=key, max_retries=0))


def test_it_lists_chats_and_streams(site):
    asked = []
    model = site.deploy("m", lambda request: asked.append(request) or " Ahoy, é!\n\ndata: END more")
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
    turns = [(turn.sender, turn.message) for turn in asked[0].chat_history]
    assert turns == [("Captain", "Arr."), ("User", "Hello")]

    parts = [chunk.choices[0] for chunk in client.chat.completions.create(**options, stream=True)]
    assert "".join(part.delta.content or "" for part in parts) == choice.message.content
    assert parts[-1].finish_reason == "stop"


def test_its_errors_are_the_clients_own(site):
    model, client = site.deploy("m"), connect(site, site.key("dev-1"))
    with pytest.raises(openai.AuthenticationError, match="revoked"):
        connect(site, "wrong").models.list()
    with pytest.raises(openai.NotFoundError) as missing:
        client.chat.completions.create(model="gpt", messages=HELLO)
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="`n` is not supported"):
        client.chat.completions.create(model=model, messages=HELLO, n=2)
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
    with pytest.raises(openai.BadRequestError, match="not text"):
        client.chat.completions.create(model=model, messages=picture)
