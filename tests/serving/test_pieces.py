"""What is shown of a reply while it is generated."""

import asyncio

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from audition.prompting.vocabulary import Vocabulary
from tests.serving.speaking import speaking
from tests.serving.test_responder import REQUEST
from tests.serving.test_thinking import CHANNELS, OPENING, SWITCHED, TAGS, words
from tests.support.models import CHATML

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"


def falling_back_to_bytes():
    """As in Llama 2 and Mistral: a character that has no token is spelt in bytes."""
    tokens = ["</s>", *"abHi. ", *(f"<0x{byte:02X}>" for byte in range(256))]
    backend = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, [], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", chat_template=CHATML
    )


VOCABULARIES = {
    "plain": Vocabulary(words(special=["<|happy|>"], ordinary=["a. b"])),
    "bytes": Vocabulary(falling_back_to_bytes()),
    "tags": Vocabulary(words(ordinary=TAGS)),
    "switched": Vocabulary(words(SWITCHED, ordinary=TAGS)),
    "opened": Vocabulary(words(OPENING)),
    "channels": Vocabulary(words(special=CHANNELS)),
}


def replied(kind, script, on_text, begun=None, **params):
    vocabulary = VOCABULARIES[kind]
    responder, _ = speaking(vocabulary, vocabulary.encode(script), **params)
    return asyncio.run(responder.reply(REQUEST.model_copy(update={"begun": begun}), "", on_text))


FRAGMENTS = [*'ab \n.3"é😀。', "Hi. ", "a. b", "Mr.", "<", "<|happy|>", *TAGS]


@pytest.mark.parametrize("kind", VOCABULARIES)
@settings(max_examples=100)
@given(
    fragments=st.lists(
        st.sampled_from([*FRAGMENTS, ANALYSIS, FINAL, "<|end|>"]), min_size=6, max_size=14
    ),
    begun=st.sampled_from([None, None, "Hi", "Hi."]),
    stopping_words=st.lists(
        st.sampled_from(["\n", "ab", "aab", " a", "\n\n", ". H", "é😀"]), max_size=2
    ),
    max_output_tokens=st.integers(1, 40),
    max_thinking_tokens=st.sampled_from([None, 0, 20]),
    trim_to_sentence=st.booleans(),
)
def test_the_pieces_are_the_start_of_the_same_reply(kind, fragments, **options):
    pieces, script = [], "".join(fragments)
    reply = replied(kind, script, pieces.append, **options)
    assert reply.model_output.startswith("".join(pieces))
    if script.count("</think>") + (kind == "switched") < 2:
        assert reply == replied(kind, script, None, **options)
    assert all(pieces)


# Bars stand between the pieces.
@pytest.mark.parametrize(
    ("kind", "script", "options", "shown"),
    [
        ("plain", " Hi é😀", {}, " H|i| |é|😀"),
        ("plain", "a<|happy|>b", {}, "a|b"),
        ("plain", "xUsed User:", {"stopping_words": ["User:"]}, "x|Used| "),
        ("plain", "xaaab", {"stopping_words": ["aab"]}, "x|a"),
        ("plain", " <think>hm</think> Hi", {}, "H|i"),
        ("plain", "<the", {}, "<the"),
        ("plain", "Hi. So it.x is! No", {"trim_to_sentence": True}, "H|i|.| So it.x is!"),
        ("bytes", "aéb😀😀", {"max_output_tokens": 10}, "a|éb"),
        ("channels", f"{FINAL}Hi", {}, "H|i"),
        ("channels", f"So{ANALYSIS}hm<|end|>Hi", {"max_thinking_tokens": 40}, "S|o|H|i"),
        ("tags", "Hi", {}, ""),
        ("tags", "hm</think>Hi", {}, "H|i"),
        ("switched", "Hi</think>so", {}, "H|i|s|o"),
        ("opened", "hm</think>Hi", {"max_thinking_tokens": 40}, "H|i"),
        ("opened", "hmmm</think>Hi", {"max_thinking_tokens": 2}, "H|i"),
        ("opened", " you<think>", {"begun": "Hi"}, " y|o|u"),
        ("plain", "Hi", {"best_of": 2}, ""),
    ],
)
def test_text_is_held_back_only_while_it_could_be_taken_away(kind, script, options, shown):
    pieces = []
    replied(kind, script, pieces.append, **options)
    assert "|".join(pieces) == shown
