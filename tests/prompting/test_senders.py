import pytest

from audition.base.errors import RefusedError
from audition.prompting.chat import ChatRequest


def request(*senders, **fields):
    history = [{"sender": sender, "message": "Hi"} for sender in senders]
    return ChatRequest.checked({"chat_history": history, **fields})


@pytest.mark.parametrize("fields", [{}, {"user_name": "Tom"}, {"bot_name": None}])
def test_two_senders_and_no_bot_name_are_refused_by_name(fields):
    with pytest.raises(RefusedError, match=r"'Tom', 'Mara'.*`bot_name`"):
        request("Tom", "Mara", "Tom", **fields)


@pytest.mark.parametrize("bot_name", ["mara", "Mara ", "Marra"])
def test_a_bot_name_that_is_nearly_a_senders_is_refused(bot_name):
    with pytest.raises(RefusedError, match="'Mara' is nearly the bot's name"):
        request("Tom", "Mara", bot_name=bot_name)


def test_a_message_that_makes_a_history_ambiguous_is_refused():
    with pytest.raises(RefusedError, match="'Mara', 'User'"):
        request("Mara").followed_by("User", "Hello")


@pytest.mark.parametrize(
    ("senders", "fields"),
    [
        (["Tom", "Tom"], {}),
        (["Tom", "Bot", "Mara"], {}),
        (["Tom", "Mara"], {"bot_name": "Mara"}),
        (["Tom", "Mara"], {"bot_name": "Bot"}),
        (["Marta", "Mara"], {"bot_name": "Mara"}),
    ],
)
def test_a_history_that_leaves_no_doubt_is_taken(senders, fields):
    assert [each.sender for each in request(*senders, **fields).chat_history] == senders
