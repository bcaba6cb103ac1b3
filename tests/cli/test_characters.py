"""A character in each verb that takes a chat, through a gateway."""

import io
import json

import pytest

from audition import Client
from tests.support.cards import card, encoded, png
from tests.support.gateway import code_of


@pytest.fixture
def file(site, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITION_GATEWAY_URL", site.url)
    monkeypatch.setenv("AUDITION_API_KEY", site.key("dev-1", "admin"))
    fields = {"description": "Likes {{user}}.", "first_mes": "Hi, {{user}}."}
    text = encoded(card(**fields, alternate_greetings=["Yo"]))
    (path := tmp_path / "ada.png").write_bytes(png(chara=text))
    return path


def echo(chat):
    return " / ".join([chat.memory, *(f"{m.sender}>{m.message}" for m in chat.chat_history)])


def test_each_command_starts_from_the_card(audition, site, file):
    model, _ = site.deploy("m", echo), site.deploy("n", echo)
    Client().set_channel("app", model)
    for command in (
        ["chat", model, "Hey"],
        ["compare", model, "--message", "Hey"],
        ["battle", "Hey", "--user", "u"],
        ["channel", "chat", "app", "Hey"],
    ):
        status, out, err = audition(*command, "--character", file)
        assert (status, err.count("other greetings are not used")) == (0, 1)
        assert "Likes User. / Ada>Hi, User. / User>Hey" in out
        assert out.startswith("Ada: Hi, User.\n") == (command[0] == "chat")
    assert json.loads(audition("characters", file, "--json")[1])["greeting"] == "Hi, {{user}}."
    assert "Nana Tamsin" in audition("characters")[1]


def test_reset_returns_to_the_greeting(audition, site, file, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("One\n/reset\nTwo\n"))
    out = audition("chat", site.deploy("m", echo), "--character", file, "--user-name", "Sam")[1]
    assert out.splitlines() == [
        "Ada: Hi, Sam.",
        "Ada: Likes Sam. / Ada>Hi, Sam. / Sam>One",
        "Ada: Hi, Sam.",
        "Ada: Likes Sam. / Ada>Hi, Sam. / Sam>Two",
    ]


def test_explicit_fields_override_the_cards(site, file):
    model, client = site.deploy("m", echo), Client()
    ada = client.character(file)

    def said(**fields):
        return client.chat(model, "Hey", character=ada, **fields).model_output

    assert said(bot_name="Bo", request={"memory": "Mine."}) == "Mine. / Bo>Hi, User. / User>Hey"
    assert said(chat_history=[], memory=None) == "Likes User. / User>Hey"
    messages = [{"role": "user", "content": "Hi"}]
    assert code_of(client.battle, character=ada, messages=messages) == "invalid_field"
