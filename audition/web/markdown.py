"""Parses a reply's Markdown for the pages, into a tree that can hold no link, image or HTML."""

from typing import Annotated, Any

from fastapi import APIRouter
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from audition.inputs.fields import Text, Typed, validated
from audition.web.access import Person
from audition.web.bodies import Fields, takes
from audition.web.gateway import TheGateway
from audition.web.rates import Allowance

router = APIRouter(tags=["pages"])

# At these limits, the dearest texts keep one caller to about a third of a core.
MAX_CHARACTERS = 8000
_PER_MINUTE = 120
_DEEPEST = 20

_PARSER = MarkdownIt("zero").enable(
    [
        *("emphasis", "strikethrough", "backticks", "escape", "newline"),
        *("fence", "list", "blockquote", "heading"),
    ]
)


class MarkdownText(Typed):
    text: Annotated[Text, Field(description=f"Over {MAX_CHARACTERS:,} characters, it stays plain.")]


@router.post("/markdown", openapi_extra=takes(MarkdownText))
async def parse_markdown(gateway: TheGateway, caller: Person, fields: Fields) -> list[Any]:
    """Parse Markdown for a page. A node is text, or a `tag` with `children`."""
    gateway.rates.count(Allowance(f"markdown {caller.cache_salt()}", _PER_MINUTE, "texts to parse"))
    return await run_in_threadpool(nodes_of, validated(MarkdownText, fields).text)


def nodes_of(text: str) -> list[Any]:
    if len(text) > MAX_CHARACTERS:
        return [text]
    tokens = _PARSER.parse(text)
    inner = (child for token in tokens for child in token.children or ())
    # Past its own limit on nesting the parser drops text, and emphasis has no limit at all.
    if any(token.level >= _DEEPEST - 1 for token in (*tokens, *inner)):
        return [text]
    return _children(SyntaxTreeNode(tokens))


def _children(parent: SyntaxTreeNode) -> list[Any]:
    return [each for node in parent.children for each in _nodes(node)]


def _nodes(node: SyntaxTreeNode) -> list[Any]:
    match node.type:
        case "text":
            return [node.content] if node.content else []
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "inline":
            return _children(node)
        case "code_inline":
            return [{"tag": "code", "children": [node.content]}]
        case "fence":  # What follows the opening fence is mostly a language, and may be anything.
            label = [{"tag": "em", "children": [f"{node.info}\n"]}] if node.info else []
            return [{"tag": "pre", "children": [*label, node.content]}]
        case "heading":  # A reply adds nothing to the page's outline.
            return [{"tag": "p", "children": [{"tag": "strong", "children": _children(node)}]}]
        case _:
            return [{"tag": node.tag, "children": _children(node), **node.attrs}]
