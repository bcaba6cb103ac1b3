"""YAML and JSON files, as editors save them and people paste them."""

import ast
import codecs
import contextlib
import json
import re
import textwrap
import warnings
from pathlib import Path
from typing import Any

import yaml

from audition.errors import RefusedError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 10_000

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# `name: {'key': …}` on one line: how Python prints a dict, and so how the predecessor shows one.
_PYTHON_DICT = re.compile(r"^(\w+[ \t]*:[ \t]+)(\{\s*'.*\})[ \t]*$", re.MULTILINE)
_ESCAPE = re.compile(r"\\[nrt]")
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}


def read_document(path: Path) -> Any:
    """The file's content as dicts, lists and text. The fields that take numbers parse them."""
    return parse_document(read_text(path, MAX_BYTES), path.name)


def read_text(path: Path, max_bytes: int) -> str:
    """The file in any Unicode encoding, with any line ending turned into a line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise RefusedError(
            "file_unreadable", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    if len(data) > max_bytes:
        raise _over_limit(f"{path.name} is larger than {max_bytes >> 20} MiB")
    return re.sub(r"\r\n?", "\n", _decode(data, path.name))


def parse_document(text: str, name: str) -> Any:
    text = textwrap.dedent(text)
    try:
        return _bounded(json.loads(text, object_pairs_hook=lambda pairs: _mapping(pairs, name)))
    except RecursionError:
        raise _over_limit(f"{name} nests deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        not_json = error
    try:
        return _from_yaml(_PYTHON_DICT.sub(_python_to_json, text), name)
    except yaml.YAMLError as error:
        reason = str(not_json) if text.lstrip().startswith("{") else _yaml_reason(error)
        raise RefusedError(
            "file_malformed",
            f"{name} is neither valid YAML nor JSON: {reason}.",
            "Correct that line. Indent with spaces, and put templates in double quotes.",
        ) from None


def parse_change(change: str) -> tuple[str, Any]:
    """`FIELD=VALUE` from a command line. The value is text, unless it is written as JSON."""
    field, equals, value = change.partition("=")
    if not equals or field.strip() in ("", "self", "source", "subject", "follow_ups"):
        raise RefusedError("usage", f"--set {change!r} names no field.", "Write --set FIELD=VALUE.")
    if value.startswith(("[", "{", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            return field.strip(), json.loads(value)
    if _ESCAPE.search(value):
        raise RefusedError(
            "file_ambiguous",
            f"--set {field} has a backslash escape outside double quotes, where it is not read.",
            """Write the value as JSON, as in --set 'stopping_words=["\\n"]'.""",
        )
    return field.strip(), value or None


def _decode(data: bytes, name: str) -> str:
    encoding = next((encoding for bom, encoding in _BOMS if data.startswith(bom)), None)
    try:
        # Without a mark, the zero bytes among the first ASCII characters give UTF-16 away.
        return data.decode(encoding or json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(
            "file_encoding",
            f"Line {line} of {name} is not UTF-8 or UTF-16, and a legacy encoding cannot be told "
            "from the bytes.",
            "Save the file as UTF-8.",
        ) from None


def _python_to_json(match: re.Match[str]) -> str:
    """Respell a Python dict for YAML, which would read its '\\n' as a backslash and an n."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return match[1] + json.dumps(ast.literal_eval(match[2]))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return match[0]


def _from_yaml(text: str, name: str) -> Any:
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _within_limits(depth, count // 3)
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
    return _Builder(name).build(documents[0]) if documents else None


class _Builder:
    """Turns YAML nodes into values, counting as it goes, since aliases multiply."""

    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.count += 1
        _within_limits(depth, self.count)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            pairs = [(str(key.value)[:200], self.build(v, depth + 1)) for key, v in node.value]
            own = _mapping(pairs, self.name)
            return {**own.pop("<<"), **own} if isinstance(own.get("<<"), dict) else own
        assert isinstance(node, yaml.ScalarNode)
        if node.style in (None, "'") and _ESCAPE.search(node.value):
            raise RefusedError(
                "file_ambiguous",
                f"Line {node.start_mark.line + 1} of {self.name} has {node.value:.60} outside "
                "double quotes, where YAML reads a backslash and a letter, not a line break.",
                'Use double quotes: "\\n" is a line break, and "\\\\n" a backslash and an n.',
            )
        if node.style is None:
            return None if node.value in _NULLS else _BOOLEANS.get(node.value.lower(), node.value)
        return node.value


def _mapping(pairs: list[tuple[str, Any]], name: str) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key.strip(), value) != value:
            raise RefusedError(
                "file_ambiguous",
                f"{name} gives `{key}` twice, with different values.",
                "Keep the one that you mean.",
            )
    return mapping


def _bounded(document: Any) -> Any:
    level, depth, count = [document], 0, 0
    while level:
        count += len(level)
        _within_limits(depth, count)
        containers = (v.values() if isinstance(v, dict) else v for v in level if _nests(v))
        level, depth = [item for container in containers for item in container], depth + 1
    return document


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list)


def _within_limits(depth: int, count: int) -> None:
    if depth > MAX_DEPTH:
        raise _over_limit(f"The document nests deeper than {MAX_DEPTH} levels")
    if count > MAX_VALUES:
        raise _over_limit(f"The document has more than {MAX_VALUES:,} values, aliases counted")


def _over_limit(reason: str) -> RefusedError:
    return RefusedError(
        "file_too_large", f"{reason}.", "Check that this is the right file, and keep it short."
    )


def _yaml_reason(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return " ".join(str(error).split())
