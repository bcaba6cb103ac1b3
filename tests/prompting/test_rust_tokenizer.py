import copy

from audition.prompting.rust_tokenizer import rust_tokenizer
from tests.support.models import tokenizer


def test_only_a_plain_tokenizer_is_called_in_rust():
    """It fails when transformers moves one of the private methods that are looked at."""
    plain = copy.deepcopy(tokenizer())
    assert rust_tokenizer(plain) is plain.backend_tokenizer
    plain.__class__ = type("Custom", (type(plain),), {"_decode": lambda *_, **__: ""})
    assert rust_tokenizer(plain) is None
