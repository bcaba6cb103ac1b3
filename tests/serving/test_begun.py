"""A reply that another model has begun is continued."""

import asyncio

import pytest
import torch

from audition.base.errors import RefusedError
from audition.prompting.service_request import ServiceRequest
from audition.prompting.vocabulary import Vocabulary
from audition.submission import GenerationParams
from tests.serving.speaking import speaking
from tests.serving.test_thinking import CHANNELS, OPENING, TAGS, words
from tests.support.artifacts import responding, stored
from tests.support.models import logits, save, tiny, tokenizer

END = "<|im_end|>"


def asking(begun, message="Hello", **fields):
    return ServiceRequest(begun=begun, seed=1, **fields).followed_by("User", message)


def continued(tokenizer, script, order, **params):
    vocabulary = Vocabulary(tokenizer)
    responder, engine = speaking(vocabulary, vocabulary.encode(script), **params)
    reply = asyncio.run(responder.reply(order))
    assert [vocabulary.continuation(ids) for ids in engine.prompts] == [reply.model_input]
    return reply


@pytest.mark.parametrize("raw_prompt", [None, "Once upon a time:"])
def test_it_goes_on_as_transformers_does_and_the_whole_reply_is_scored(tmp_path, raw_prompt):
    model, reward, encode = tiny(), tiny(labels=1, pad_token_id=0), tokenizer().encode
    ranked_by = {"role": "reward", "reward_repo": str(save(reward, tmp_path / "rm"))}
    params = GenerationParams(max_output_tokens=12, best_of=2, temperature=0, stopping_words=[])
    loading = responding(
        stored(save(model, tmp_path / "model"), tmp_path / "a", "none"),
        reward_uri=stored(tmp_path / "model", tmp_path / "b", **ranked_by),
        exact=True,
        generation_params=params,
    )
    with loading as responder:
        reply = asyncio.run(responder.reply(asking(" Well, I", raw_prompt=raw_prompt)))
    assert reply.model_input.endswith(f"{raw_prompt or 'Bot:'} Well, I")
    ids, left = encode(reply.model_input), 12 - len(encode(" Well, I", add_special_tokens=False))
    expected = model.generate(torch.tensor([ids]), max_new_tokens=left, do_sample=False)[0]
    whole = reply.model_input + reply.model_output
    assert tokenizer().decode(expected, skip_special_tokens=True).rstrip("\ufffd") == whole
    assert (reply.input_tokens, reply.output_tokens) == (len(ids), left)
    score = logits(reward, torch.tensor([encode(whole)])).item()
    assert [c.score for c in reply.candidates] == [pytest.approx(score, abs=1e-4)] * 2


@pytest.mark.parametrize(("begun", "left"), [("abc", 7), ("a" * 10, 1), ("a" * 40, 1)])
def test_its_tokens_come_off_the_budget_and_the_chat_makes_room(begun, left):
    order = asking(begun, "Hello " * 50)
    reply = continued(words(), "x" * 20, order, max_input_tokens=90, max_output_tokens=10)
    assert reply.model_input.endswith(f"assistant\n{begun}")
    assert (reply.model_output, reply.finish_reason) == ("x" * left, "length")
    assert 90 < reply.input_tokens + left <= 100


@pytest.mark.parametrize(
    "order", [asking("a" * 99), asking("a" * 9999), asking("a" * 20, raw_prompt="b" * 85)]
)
def test_what_cannot_fit_the_context_is_refused(order):
    with pytest.raises(RefusedError, match="context_exceeded"):
        continued(words(), "x", order, max_input_tokens=90, max_output_tokens=10)


def test_a_control_token_in_it_is_text():
    plain, spelt = (continued(words(), END, asking(b)) for b in ("a" * len(END), END))
    assert spelt.input_tokens == plain.input_tokens


@pytest.mark.parametrize(
    ("tokenizer", "between", "script"),
    [
        (words(OPENING), "<think>\n</think>", f" there{END}"),
        (words(ordinary=TAGS), "", " there<think>hm</think>"),
        (words(ordinary=TAGS), "", " there</think>"),
        (words(), "", " there<think>hm</think>"),
        (words(special=CHANNELS), "<|channel|>final<|message|>", " there<|end|>"),
    ],
    ids=["opened", "opener", "closer", "as text", "channels"],
)
def test_no_thought_is_begun_or_shown(tokenizer, between, script):
    reply = continued(tokenizer, script, asking("Hi"), max_thinking_tokens=40)
    assert reply.model_input.endswith(f"assistant\n{between}Hi")
    assert (reply.model_output, reply.thinking_tokens) == (" there", 0)


@pytest.mark.parametrize("script", ["\nUser: Hi", "<think>hm</think>"])
def test_a_reply_that_was_already_whole_gets_nothing_more(script):
    assert continued(words(ordinary=TAGS), script, asking("Hi.")).model_output == ""


@pytest.mark.parametrize(
    ("begun", "script", "kept"),
    [("So be it", ". And", "."), ("So be it.", " And", ""), ("So. Be it", " and", " and")],
)
def test_sentences_are_found_in_the_whole_reply(begun, script, kept):
    budget = {"max_output_tokens": len(begun + script), "trim_to_sentence": True}
    assert continued(words(), script, asking(begun), **budget).model_output == kept
