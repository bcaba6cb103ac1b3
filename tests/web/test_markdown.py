"""The Markdown that the pages draw. The expected trees follow CommonMark's specification."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audition.web.markdown import MAX_CHARACTERS, nodes_of


def written(nodes):
    return "".join(
        node if isinstance(node, str) else f"{node['tag']}({written(node['children'])})"
        for node in nodes
    )


def tags_in(nodes):
    for node in nodes:
        if isinstance(node, dict):
            assert node.keys() <= {"tag", "children", "start"}
            yield node["tag"]
            yield from tags_in(node["children"])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("*foo bar*", "p(em(foo bar))"),
        ("a * foo bar*", "p(a * foo bar*)"),
        ("foo_bar_", "p(foo_bar_)"),
        ("*foo **bar** baz*", "p(em(foo strong(bar) baz))"),
        ("`` foo ` bar ``", "p(code(foo ` bar))"),
        ("*cut off at the lim", "p(*cut off at the lim)"),
        ("```py\n<b>\n", "pre(em(py\n)<b>\n)"),
        ("one\ntwo\n\n- three", "p(one\ntwo)ul(li(p(three)))"),
        ("# Title", "p(strong(Title))"),
        ("", ""),
    ],
)
def test_emphasis_code_and_lists(text, wanted):
    assert written(nodes_of(text)) == wanted


@pytest.mark.parametrize(
    "text", ["[a](/b)", "![a](/b)", "[a]: /b", "<http://a.invalid>", "<b>a</b>", "&lt;"]
)
def test_links_images_and_html_stay_as_they_were_written(text):
    assert written(nodes_of(text)) == f"p({text})"


@pytest.mark.parametrize(
    "text", ["> " * 50 + "a", "*" * 4000 + "a" + "*" * 4000, "*a* " * (MAX_CHARACTERS // 4 + 1)]
)
def test_what_is_too_deep_or_too_long_stays_plain(text):
    assert nodes_of(text) == [text]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"*_`~#>-[]()<!\\\n ", "1. ", "```", "w"])).map("".join))
def test_no_word_is_lost_and_no_other_tag_is_made(text):
    nodes = nodes_of(text)
    allowed = {"p", "em", "strong", "s", "code", "pre", "ul", "ol", "li", "blockquote"}
    assert set(tags_in(nodes)) <= allowed
    assert written(nodes).count("w") == text.count("w")
