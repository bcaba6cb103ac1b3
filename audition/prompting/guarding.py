"""Keeps users' text as text: a `</s>` that someone types is four characters, not a control token.

A mark is set inside each such spelling before the text goes into a template, and the tokenizer
then tells the marked spellings from the template's own.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

# A noncharacter, which Unicode reserves for a program's internal use.
MARK = "\ufdd0"


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern of one group that matches any of the spellings, the longest first."""
    longest_first = sorted(filter(None, spellings), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def guarded(text: str, controls: re.Pattern[str]) -> str:
    # Until none is left, since one spelling may begin inside another.
    text, count = unguarded(text), 1
    while count:
        text, count = controls.subn(lambda match: match[0][0] + MARK + match[0][1:], text)
    return text


def unguarded(text: str) -> str:
    return text.replace(MARK, "")


class GuardedEncoder:
    """A copy of a Rust tokenizer that knows each control token only by a secret name.

    The template's tokens are renamed and the whole text is encoded at once. Encoding it piece by
    piece would put a space before each piece, and keep the spaces that some tokens swallow.
    """

    def __init__(self, backend: Any, controls: Mapping[str, int], unknown_id: int | None) -> None:
        from tokenizers import AddedToken, Tokenizer

        self._backend, self._ids, self._pattern = backend, controls, any_of(controls)
        self._copy = copy = Tokenizer.from_str(backend.to_str())
        self._controls = frozenset(controls.values()) - {unknown_id}
        secret, added = secrets.randbits(64), copy.get_added_tokens_decoder()
        self._names = {spelling: f"<{secret}:{id_}>" for spelling, id_ in controls.items()}
        renamed = []
        for spelling, id_ in controls.items():
            token = added.get(id_) or AddedToken(spelling)
            ways = ("single_word", "lstrip", "rstrip", "normalized")
            renamed.append(
                AddedToken(self._names[spelling], **{w: getattr(token, w) for w in ways})
            )
        copy.add_special_tokens([AddedToken(spelling, special=True) for spelling in controls])
        copy.add_tokens(renamed)
        copy.encode_special_tokens = True  # As plain text.
        self._real_ids = {copy.token_to_id(self._names[s]): id_ for s, id_ in controls.items()}

    def encode(self, text: str) -> list[int]:
        marked = self._backend.encode(text, add_special_tokens=False)
        marked_ids = marked.ids

        def name(match: re.Match[str]) -> str:
            # Some tokenizers know a control token only after a space.
            at = marked.char_to_token(match.start())
            is_token = at is not None and marked_ids[at] == self._ids[match[0]]
            return self._names[match[0]] if is_token else match[0]

        renamed = unguarded(self._pattern.sub(name, text))
        ids: list[int] = []
        for id_ in self._copy.encode(renamed, add_special_tokens=False).ids:
            ids += self._spelt_out(id_) if id_ in self._controls else [self._real_ids.get(id_, id_)]
        return ids

    def _spelt_out(self, id_: int) -> list[int]:
        """Encode a control token letter by letter. Some vocabularies hold it as a word too."""
        characters = self._copy.id_to_token(id_) or ""
        return [token.id for each in characters for token in self._copy.model.tokenize(each)]
