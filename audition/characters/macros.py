"""Replaces the macros in a card's texts, in one pass: what is put in is never read again."""

import re

from audition.characters.character import USER


def _braces(depth: int) -> str:
    """Make the pattern of `{{…}}`, with macros nested this deep in it. It never backtracks."""
    nested = f"|{_braces(depth - 1)}" if depth else ""
    return r"\{\{(?!\{)(?:[^{}]++|\{(?!\{)|\}(?!\})" + nested + r")*+\}\}"


_MACRO = re.compile(rf"<(?:user|bot|char|charifnotgroup)>|{_braces(3)}", re.IGNORECASE | re.ASCII)
_COMMENT = re.compile(r"//|(?:comment|hidden_key)\s*:")
_CHOICE = re.compile(r"(?:random|pick)\s*(::?)(.*)", re.IGNORECASE | re.DOTALL)
_NAMED = re.compile(r"[a-z_]{1,30}(?=[\s:]|$)")
# `original` stands for the app's own system prompt, and there is none here.
_FIXED = {"user": USER, "newline": "\n", "original": "", "noop": "", "trim": ""}


class Macros:
    """Expands one card's texts, and remembers what it could not do as the card meant."""

    def __init__(self, name: str) -> None:
        self._values = _FIXED | dict.fromkeys(("char", "bot", "charifnotgroup"), name)
        self.unknown: set[str] = set()
        self.has_chosen = False

    def expand(self, text: str) -> str:
        return _MACRO.sub(self._value, text)

    def _value(self, match: re.Match[str]) -> str:
        inside = match[0][1:-1] if match[0].startswith("<") else match[0][2:-2]
        word = inside.strip().lower()
        if word in self._values:
            return self._values[word]
        if _COMMENT.match(word):
            return ""
        if choice := _CHOICE.fullmatch(inside.strip()):
            self.has_chosen = True
            return self.expand(_first(*choice.groups()))
        if named := _NAMED.match(word):
            self.unknown.add(named[0])
        return "{{" + self.expand(inside) + "}}"


def _first(colons: str, choices: str) -> str:
    """Take the first of `a,b` or of `a::b`, so that a card always gives the same prompt."""
    separator = "::" if colons == "::" and "::" in choices else ","
    for match in re.finditer(rf"{_braces(2)}|\\,|({separator})", choices):
        if match[1]:
            choices = choices[: match.start()]
            break
    return choices.replace("\\,", ",").strip()
