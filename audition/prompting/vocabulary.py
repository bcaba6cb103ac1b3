"""A model's tokenizer, as prompts need it: one BOS, and no control tokens out of users' text."""

import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from audition.prompting.rendering import ChatTemplate

# A noncharacter, which Unicode reserves for a program's internal use. Set after the first character
# of a control token's spelling, it hides the spelling until `encode` reads it as plain text.
_SHIELD = "\ufdd0"

_CONTROL_SPELLING = re.compile(r"<\|\w+\|>")

# Unless a subclass replaces one of these, transformers' Python only adds time to the Rust code's.
_PLAIN_METHODS = {
    "encode": "PreTrainedTokenizerBase",
    "decode": "PreTrainedTokenizerBase",
    "_encode_plus": "TokenizersBackend",
    "_decode": "TokenizersBackend",
}

PLAIN_TOKENIZER = "PreTrainedTokenizerFast"


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # `split_special_tokens` is state on the Rust tokenizer, and threads share that.
        self._lock = threading.Lock()
        # Fine-tuning scripts often add <|im_start|> as an ordinary word.
        for token in tokenizer.added_tokens_decoder.values():
            if not token.special and _CONTROL_SPELLING.fullmatch(token.content):
                token.special = True
                tokenizer.add_tokens([token], special_tokens=True)
        added = tokenizer.added_tokens_decoder
        special = {token.content: id_ for id_, token in added.items() if token.special}
        special |= dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
        self.control_ids = frozenset(special.values()) - {tokenizer.unk_token_id} | (
            {tokenizer.eos_token_id} - {None}
        )
        spellings = sorted((s for s in special if len(s) > 1), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")
        self._rust = _rust_tokenizer(tokenizer)
        self._anchor = self._ids("a")
        self._anchor_text = self._text(self._anchor)
        framed = list(tokenizer.encode("a"))
        start = framed.index(self._anchor[0])
        self.opening: list[int] = framed[:start]
        self.closing: list[int] = framed[start + len(self._anchor) :]

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        file = folder / "tokenizer_config.json"
        named = json.loads(file.read_bytes()).get("tokenizer_class") if file.exists() else None
        # For some architectures, AutoTokenizer would put its own choice before this name.
        loader = PreTrainedTokenizerFast if named == PLAIN_TOKENIZER else AutoTokenizer
        return cls(loader.from_pretrained(folder, trust_remote_code=False))

    def tokens_from(self, first_id: int) -> list[str]:
        ids = self.tokenizer.get_vocab()
        return sorted((token for token, id_ in ids.items() if id_ >= first_id), key=ids.get)

    @property
    def has_words(self) -> bool:
        """False for the stub that transformers builds when the vocabulary's files are absent."""
        return len(self.tokenizer.get_vocab()) > len(self.tokenizer.added_tokens_decoder) + 2

    @property
    def max_length(self) -> int:
        return int(self.tokenizer.model_max_length)

    @property
    def chat_template(self) -> ChatTemplate | None:
        source = self.tokenizer.chat_template
        source = source.get("default") if isinstance(source, dict) else source
        tokens = {k: v for k, v in self.tokenizer.special_tokens_map.items() if isinstance(v, str)}
        return ChatTemplate(source, tokens) if source else None

    def guard(self, text: str) -> str:
        """Mark users' text, so that `encode` reads a `</s>` in it as four characters."""
        return self._control.sub(lambda m: m[0][0] + _SHIELD + m[0][1:], unguarded(text))

    def encode(self, text: str) -> list[int]:
        """The ids of `text` alone."""
        if _SHIELD not in text:
            return self._ids(text)
        # Splitting on a group leaves the template's own control tokens at the odd places.
        pieces = enumerate(self._control.split(text))
        return [id_ for n, piece in pieces for id_ in self._ids(unguarded(piece), plain=n % 2 == 0)]

    def opened(self, ids: list[int]) -> list[int]:
        """`ids` after the tokenizer's opening (BOS), unless a template has put it there."""
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def continuation(self, ids: Sequence[int]) -> str:
        """Decode what follows a prompt. Decoded alone, it would lose a leading space."""
        return self._text([*self._anchor, *ids]).removeprefix(self._anchor_text)

    def _ids(self, text: str, *, plain: bool = False) -> list[int]:
        with self._lock:
            if self._rust:
                self._rust.encode_special_tokens = plain
                ids = self._rust.encode_batch_fast([text], add_special_tokens=False)[0].ids
            else:
                ids = self.tokenizer.encode(
                    text, add_special_tokens=False, split_special_tokens=plain, verbose=False
                )
        return list(ids)

    def _text(self, ids: list[int]) -> str:
        if self._rust:  # Its decoding reads none of the state that the lock guards.
            return str(self._rust.decode(ids, skip_special_tokens=False))
        with self._lock:
            return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def unguarded(text: str) -> str:
    return text.replace(_SHIELD, "")


def _rust_tokenizer(tokenizer: Any) -> Any:
    for name, owner in _PLAIN_METHODS.items():
        if getattr(type(tokenizer), name).__qualname__ != f"{owner}.{name}":
            return None
    # A repo's tokenizer.json may ask for these, and transformers would turn them off on each call.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer.backend_tokenizer
