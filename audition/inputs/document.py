"""Reads a YAML or JSON file of settings. An ambiguous file is refused, with the reason."""

import ast
import json
import re
import textwrap
import warnings
from pathlib import Path
from typing import Any

import yaml

from audition.base.errors import RefusedError
from audition.inputs.text import over_limit, read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 10_000
MAX_CHAT_VALUES = MAX_BYTES // 2
"""A chat is bounded by its bytes. Only YAML's aliases can take one past this."""

# `name: {'key': …}` on one line: how Python prints a dict, and so how the predecessor shows one.
_PYTHON_DICT = re.compile(r"^(\w+[ \t]*:[ \t]+)(\{\s*'.*\})[ \t]*$", re.MULTILINE)
_LINE_START = re.compile(r"^[ \t\xa0]*(\w+:[ \t\xa0]*)?", re.MULTILINE)
_TAB_WIDTHS = (4, 2)
ESCAPE = re.compile(r"\\[nrt]")
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}


def read_fields(path: Path, max_values: int = MAX_VALUES) -> dict[str, Any]:
    """Read a file's fields. YAML's numbers stay text, for the fields that take one to parse."""
    return parse_fields(read_text(path, MAX_BYTES), path.name, max_values)


def parse_fields(text: str, name: str, max_values: int = MAX_VALUES) -> dict[str, Any]:
    """Read the fields in a file's text, as `read_fields` does. Errors call it `name`."""
    document = _parse(text, name, max_values)
    if not isinstance(document, dict):
        raise RefusedError(
            "file_malformed",
            f"{name} is empty." if document is None else f"{name} does not hold fields.",
            "Write one `field: value` on each line, with a space after the colon, or JSON.",
        )
    return document


def _parse(text: str, name: str, max_values: int) -> Any:
    text = textwrap.dedent(text)
    try:
        # No JSON string spans lines, so a line that starts with // can only be a comment.
        bare = re.sub(r"^[ \t]*//.*$", "", text, flags=re.MULTILINE)
        document = json.loads(bare, object_pairs_hook=lambda pairs: _mapping(pairs, name))
        return bounded(document, max_values)
    except RecursionError:
        raise over_limit(f"{name} nests deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        not_json = error
    try:
        return _from_indented_yaml(text, name, max_values)
    except yaml.YAMLError as error:
        reason = str(not_json) if text.lstrip().startswith("{") else _yaml_reason(error)
        raise RefusedError(
            "file_malformed",
            f"{name} is neither valid YAML nor JSON: {reason}.",
            "Correct that line. Indent with spaces, and put templates in double quotes.",
        ) from None


def _from_indented_yaml(text: str, name: str, max_values: int) -> Any:
    """Parse YAML that may be indented with tabs. Every tab width that parses must agree."""
    readings, errors = [], []
    for respaced in dict.fromkeys(_respaced(text, width) for width in _TAB_WIDTHS):
        try:
            plain = _PYTHON_DICT.sub(_python_to_json, respaced)
            readings.append(_from_yaml(plain, name, max_values))
        except yaml.YAMLError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if any(reading != readings[0] for reading in readings):
        line = next(n for n, s in enumerate(text.split("\n"), 1) if "\t" in s)
        raise RefusedError(
            "file_ambiguous",
            f"Line {line} of {name} has a tab, and the file's meaning depends on a tab's width.",
            "Indent with spaces only.",
        )
    return readings[0]


def _respaced(text: str, tab_width: int) -> str:
    """Turn tabs and no-break spaces into spaces, in indentation and after a key.

    In a block of text (`|` or `>`) they could be meant, so a file with one is left alone.
    """
    if re.search(r"[|>][+-]?\d?[ \t]*(#.*)?$", text, flags=re.MULTILINE):
        return text
    spaces = {0xA0: " ", ord("\t"): " " * tab_width}
    return _LINE_START.sub(lambda match: match[0].translate(spaces), text)


def _python_to_json(match: re.Match[str]) -> str:
    """Respell a Python dict for YAML, which would read its '\\n' as a backslash and an n."""
    # Without a backslash the two agree, but for 'it''s', which only YAML's writers mean.
    if "\\" not in match[2] or re.search(r"\w''\w", match[2]):
        return match[0]
    try:
        with warnings.catch_warnings(action="ignore"):
            return match[1] + json.dumps(ast.literal_eval(match[2]))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return match[0]


def _from_yaml(text: str, name: str, max_values: int) -> Any:
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _within_limits(depth, count // 3, max_values)
    # Composed, not loaded: a loader would read the revision 1.10 as 1.1 and the name `no` as False.
    documents = [
        node
        for node in yaml.compose_all(text, yaml.BaseLoader)
        if not (isinstance(node, yaml.ScalarNode) and node.value == "")
    ]
    if len(documents) > 1:
        raise RefusedError(
            "file_ambiguous", f"{name} holds {len(documents)} documents.", "Keep one to a file."
        )
    return _Builder(name, text, max_values).build(documents[0]) if documents else None


class _Builder:
    """Turns YAML nodes into values, counting as it goes, since aliases multiply."""

    def __init__(self, name: str, text: str, max_values: int) -> None:
        self.name, self.count, self.max_values = name, 0, max_values
        self.lines = [*re.split("[\n\x85\u2028\u2029]", text), ""]

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.count += 1
        _within_limits(depth, self.count, self.max_values)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            pairs = [(str(key.value)[:200], self.build(v, depth + 1)) for key, v in node.value]
            own = _mapping(pairs, self.name)
            return {**own.pop("<<"), **own} if isinstance(own.get("<<"), dict) else own
        assert isinstance(node, yaml.ScalarNode)
        if doubt := _doubt(node, self.lines[node.end_mark.line][node.end_mark.column :]):
            raise RefusedError(
                "file_ambiguous",
                f"Line {node.start_mark.line + 1} of {self.name} {doubt}.",
                'Put the value in straight double quotes. There, "\\n" is a line break and "\\\\n" '
                "a backslash.",
            )
        if node.style is None:
            return None if node.value in _NULLS else _BOOLEANS.get(node.value.lower(), node.value)
        return node.value


def _doubt(node: yaml.ScalarNode, rest_of_line: str) -> str | None:
    """Say why YAML would probably misread this value, or return None if it would not."""
    text = node.value
    if node.style is None and text.startswith(("“", "”", "„", "\u2018")):
        return f"has {text:.60} in curly quotes, which YAML takes as part of the text"
    if node.style != '"' and ESCAPE.search(text):
        return f"has {text:.60} outside double quotes, where a backslash is only a backslash"
    if node.style is None and re.match(r"\s+#\d+\s*$" if text else r"\s*##", rest_of_line):
        return f"has {rest_of_line.strip():.60}, which YAML drops as a comment"
    return None


def _mapping(pairs: list[tuple[str, Any]], name: str) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key.strip() in mapping and mapping[key.strip()] != value:
            raise RefusedError(
                "file_ambiguous",
                f"{name} gives `{key}` twice, with different values.",
                "Keep the one that you mean.",
            )
        mapping[key.strip()] = value
    return mapping


def bounded(document: Any, max_values: int = MAX_VALUES) -> Any:
    """Return parsed JSON as it is, or refuse it if it is too deep or has too many values."""
    level, depth, count = [document], 0, 0
    while level:
        count += len(level)
        _within_limits(depth, count, max_values)
        nested = (value for value in level if isinstance(value, dict | list))
        level = [item for v in nested for item in (v.values() if isinstance(v, dict) else v)]
        depth += 1
    return document


def _within_limits(depth: int, count: int, max_values: int) -> None:
    if depth > MAX_DEPTH:
        raise over_limit(f"The document nests deeper than {MAX_DEPTH} levels")
    if count > max_values:
        raise over_limit(f"The document has more than {max_values:,} values, aliases counted")


def _yaml_reason(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return " ".join(str(error).split())
