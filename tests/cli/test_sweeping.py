import pytest

from audition.base.errors import RefusedError
from audition.cli.sweeping import parse_vary


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["temperature=0.7, 1", "top_k=5"], {"temperature": ["0.7", "1"], "top_k": ["5"]}),
        (["top_k=5", "top_k=9"], {"top_k": ["5", "9"]}),
        (["reward_repo=,o/r"], {"reward_repo": [None, "o/r"]}),
        (['stopping_words=["a,b", "\\n"],[]'], {"stopping_words": [["a,b", "\n"], []]}),
        (['model_name="a, b","c"'], {"model_name": ["a, b", "c"]}),
    ],
)
def test_values_are_split_at_commas_unless_they_are_json(options, expected):
    assert parse_vary(options) == expected


@pytest.mark.parametrize("option", ["top_k", "top_k=", "=1", 'stopping_words=["a"', "a=x\\n,y"])
def test_what_gives_no_clear_values_is_refused(option):
    with pytest.raises(RefusedError):
        parse_vary([option])


def test_compare_needs_something_to_reply_to(audition):
    status, _, said = audition("compare", "m_v1", "m_v2")
    assert (status, "--message" in said) == (2, True)
