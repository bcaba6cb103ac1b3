"""A model's tokenizer, as prompts need it: the author's ids, with users' text kept as text."""

import json
import re
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from audition.prompting.guarding import MARK, GuardedEncoder, any_of, guarded, unguarded
from audition.prompting.rust_tokenizer import rust_tokenizer
from audition.prompting.template import ChatTemplate
from audition.prompting.thinking import Thinking, names_a_thought

# Fine-tuning scripts often add <|im_start|> as an ordinary word.
_SPECIAL_SPELLING = re.compile(r"<[|｜][\w▁]+[|｜]>")  # noqa: RUF001 (DeepSeek's wide bars)

PLAIN_TOKENIZER = "PreTrainedTokenizerFast"
# The key of tokenizer_config.json that keeps a class's name when PLAIN_TOKENIZER replaces it.
REPLACED_CLASS = "replaced_tokenizer_class"
# In transformers 4 these put `add_bos_token` and `add_eos_token` before tokenizer.json's word.
# transformers 5 ignores the two.
_FRAMED_BY_CONFIG = ("Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere")


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # `split_special_tokens` is state on the Rust tokenizer, and threads share that.
        self._lock = threading.Lock()
        added = tokenizer.added_tokens_decoder
        self._added = {token.content: id_ for id_, token in added.items()}
        special = {
            token.content: id_
            for id_, token in added.items()
            if token.special or _SPECIAL_SPELLING.fullmatch(token.content)
        }
        special |= dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
        self.special = {s: id_ for s, id_ in special.items() if id_ != tokenizer.unk_token_id}
        """The tokens that are never shown in a reply, by their spelling."""
        controls = special | {s: id_ for s, id_ in self._added.items() if self._is_markup(s)}
        self.controls = {s: id_ for s, id_ in controls.items() if len(s) > 1}
        """The tokens that only a format may write: the special ones, and its other markup."""
        self._control = any_of(self.controls)
        self._rust = rust_tokenizer(tokenizer)
        self._anchor = self._ids("a")
        self._anchor_text = self._text(self._anchor)
        framed = list(tokenizer.encode("a"))
        start = framed.index(self._anchor[0])
        self.opening: list[int] = framed[:start]
        self.closing: list[int] = framed[start + len(self._anchor) :]

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        settings = _settings(folder / "tokenizer_config.json")
        named = settings.get("tokenizer_class")
        options = {}
        if str(settings.get(REPLACED_CLASS, named)).startswith(_FRAMED_BY_CONFIG):
            flags = ("add_bos_token", "add_eos_token")
            options = {f: settings[f] for f in flags if isinstance(settings.get(f), bool)}
            options = options if "add_bos_token" in options else {}
        # For some architectures, AutoTokenizer would put its own choice before this name.
        loader = PreTrainedTokenizerFast if named == PLAIN_TOKENIZER else AutoTokenizer
        tokenizer = loader.from_pretrained(folder, trust_remote_code=False, **options)
        if not tokenizer.chat_template:  # A multimodal repo may give it to its processor alone.
            tokenizer.chat_template = _settings(folder / "chat_template.json").get("chat_template")
        return cls(tokenizer)

    def tokens_from(self, first_id: int) -> list[str]:
        ids = self.tokenizer.get_vocab()
        return sorted((token for token, id_ in ids.items() if id_ >= first_id), key=ids.get)

    @property
    def has_words(self) -> bool:
        """Whether it is a real vocabulary. transformers builds a stub when its files are absent."""
        return len(self.tokenizer.get_vocab()) > len(self.tokenizer.added_tokens_decoder) + 2

    @property
    def max_length(self) -> int:
        return int(self.tokenizer.model_max_length)

    @cached_property
    def chat_template(self) -> ChatTemplate | None:
        source = self.tokenizer.chat_template
        source = source.get("default") if isinstance(source, dict) else source
        tokens = {k: v for k, v in self.tokenizer.special_tokens_map.items() if isinstance(v, str)}
        return ChatTemplate(source, tokens) if source and isinstance(source, str) else None

    @cached_property
    def thinking(self) -> Thinking:
        return Thinking.of(self._added, self.chat_template)

    @cached_property
    def byte_ids(self) -> frozenset[int]:
        """The tokens with which SentencePiece spells a character that has none of its own."""
        spellings = [f"<0x{byte:02X}>" for byte in range(256)]
        ids = self.tokenizer.convert_tokens_to_ids(spellings)
        return frozenset(ids) - {None, self.tokenizer.unk_token_id}

    def guard(self, text: str) -> str:
        """Mark users' text, so that `encode` reads a `</s>` in it as four characters."""
        return guarded(text, self._control)

    def encode(self, text: str) -> list[int]:
        """Encode `text`, and add no BOS or EOS."""
        if MARK not in text:
            return self._ids(text)
        if self.tokenizer.is_fast:
            return self._guarded_encoder.encode(text)
        # Splitting on a group leaves the template's own control tokens at the odd places.
        pieces = enumerate(self._control.split(text))
        return [id_ for n, piece in pieces for id_ in self._ids(unguarded(piece), plain=n % 2 == 0)]

    def encode_after(self, context: str, text: str) -> list[int]:
        """Encode `text` as a continuation. Encoded alone, it might gain a leading space."""
        for before in (context, "\n", "a"):
            head, whole = self.encode(before), self.encode(before + text)
            if whole[: len(head)] == head and (len(whole) > len(head) or not text):
                return whole[len(head) :]
        return self.encode(text)

    def opened(self, ids: list[int]) -> list[int]:
        """Put the tokenizer's opening (BOS) before `ids`, unless a template has put it there."""
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def continuation(self, ids: Sequence[int]) -> str:
        """Decode what follows a prompt. Decoded alone, it would lose a leading space."""
        return self._text([*self._anchor, *ids]).removeprefix(self._anchor_text)

    def controls_in(self, text: str) -> set[int]:
        return {self.controls[spelling] for spelling in self._control.findall(text)}

    @cached_property
    def _guarded_encoder(self) -> GuardedEncoder:
        with self._lock:
            backend = self.tokenizer.backend_tokenizer
            return GuardedEncoder(backend, self.controls, self.tokenizer.unk_token_id)

    def _is_markup(self, token: str) -> bool:
        """Whether an added token that is not special, such as <think>, belongs to the format."""
        if token.isspace() or token.strip().isalnum():
            return False
        template = self.chat_template.source if self.chat_template else ""
        declared = getattr(self.tokenizer, "chat_control_tokens", None) or ()
        return token in template or token in declared or names_a_thought(token)

    def _ids(self, text: str, *, plain: bool = False) -> list[int]:
        with self._lock:
            if self._rust:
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


def _settings(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
