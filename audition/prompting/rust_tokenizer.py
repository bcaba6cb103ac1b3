"""Finds the Rust tokenizer inside one of transformers', where calling it gives the same ids.

Two of the names here are private. pyproject.toml pins transformers, and
tests/prompting/test_rust_tokenizer.py fails if one moves.
"""

from typing import Any

# Unless a subclass replaces one of these, transformers' Python only adds time to the Rust code's.
_PLAIN_METHODS = {
    "encode": "PreTrainedTokenizerBase",
    "decode": "PreTrainedTokenizerBase",
    "_encode_plus": "TokenizersBackend",
    "_decode": "TokenizersBackend",
}


def rust_tokenizer(tokenizer: Any) -> Any:
    """Return the Rust tokenizer, or None if the Python class adds behaviour of its own."""
    for name, owner in _PLAIN_METHODS.items():
        if getattr(type(tokenizer), name).__qualname__ != f"{owner}.{name}":
            return None
    # A repo's tokenizer.json may ask for these, and transformers would turn them off on each call.
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer.backend_tokenizer
