import pytest

from audition.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.submission.fields import validated


def request(*senders, **fields):
    history = [{"sender": sender, "message": "Hi"} for sender in senders]
    return validated(ChatRequest, {"chat_history": history, **fields})


@pytest.mark.parametrize("fields", [{}, {"user_name": "Tom"}, {"bot_name": None}])
def test_two_senders_and_no_bot_name_are_refused_by_name(fields):
    with pytest.raises(RefusedError, match=r"'Tom', 'Mara'.*`bot_name`"):
        request("Tom", "Mara", "Tom", **fields)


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
    ],
)
def test_a_history_that_leaves_no_doubt_is_taken(senders, fields):
    assert [each.sender for each in request(*senders, **fields).chat_history] == senders
