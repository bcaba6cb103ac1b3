import pytest
import torch

from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Conversation, Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.networks import SHARED_ARCHITECTURES
from audition.serving.responder import ranking
from audition.serving.reward import RewardModel
from tests.support.models import logits, tiny, tokenizer

RENDERER = Renderer.of("pygmalion", None)
REQUEST = ChatRequest(memory="Sells books.").followed_by("User", "Hello")
CANDIDATES = [
    " Good morning to you.",
    " Good",
    "",
    " Good morning to you.",
    "!? :",
    " the other one",
]


def reward_model(kind, labels=1, **changes):
    return RewardModel(tiny(kind, labels=labels, **changes), Vocabulary(tokenizer()), RENDERER)


def one_by_one(model, inputs):
    rows = [logits(model, torch.tensor([ids]))[0].tolist() for ids in inputs]
    return [row[0] if len(row) == 1 else row[1] - row[0] for row in rows]


@pytest.mark.parametrize("labels", [1, 2])
@pytest.mark.parametrize("kind", [*sorted(SHARED_ARCHITECTURES), "bert", "roberta", "opt"])
def test_scores_match_transformers_one_by_one(kind, labels):
    context = RENDERER.render(Conversation.of(REQUEST))
    inputs = [tokenizer().encode(context + candidate) for candidate in CANDIDATES]
    reward = reward_model(kind, labels)
    assert (reward._network is not None) == (kind in SHARED_ARCHITECTURES)
    expected = one_by_one(tiny(kind, labels=labels), inputs)
    assert reward.score(REQUEST, CANDIDATES) == pytest.approx(expected, abs=1e-4)
    assert reward.score(REQUEST, CANDIDATES[:1]) == pytest.approx(expected[:1], abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False},
        {"activation_function": "relu"},
    ],
)
def test_gpt2s_variants_match_transformers(changes):
    reward = reward_model("gpt2", **changes)
    expected = one_by_one(tiny("gpt2", labels=1, **changes), reward.inputs(REQUEST, CANDIDATES))
    assert reward.score(REQUEST, CANDIDATES) == pytest.approx(expected, abs=1e-4)


def test_a_causal_model_computes_the_context_once():
    model = tiny("gpt2", labels=1)
    fed = []
    model.base_model.wte.register_forward_hook(lambda _, ids, out: fed.append(ids[0].numel()))
    reward = RewardModel(model, Vocabulary(tokenizer()), RENDERER)
    request = ChatRequest(memory="Sells books. " * 20)
    reward.score(request, [f" {n}" for n in range(8)])
    assert fed == [len(reward.inputs(request, [" 1"])[0]) - 1, 8]


@pytest.mark.parametrize(("kind", "limit"), [("gpt2", 256), ("bert", 96), ("roberta", 95)])
@pytest.mark.parametrize("padding", [0, None])
def test_a_long_context_is_cut_from_the_left(kind, limit, padding):
    changes = {"pad_token_id": 0 if kind == "roberta" else padding}
    request = ChatRequest(memory="Sells books. " * 400).followed_by("User", "The last word")
    reward = reward_model(kind, **changes)
    for candidates in (CANDIDATES, [*CANDIDATES, " very long" * 300]):
        inputs = reward.inputs(request, candidates)
        assert max(map(len, inputs)) == limit
        assert {ids[0] for ids in inputs} == {1}
        assert tokenizer().decode(inputs[1]).endswith("The last word\nBot: Good")
        expected = one_by_one(tiny(kind, labels=1, **changes), inputs)
        assert reward.score(request, candidates) == pytest.approx(expected, abs=1e-4)


def test_the_best_score_wins_but_a_blank_reply_never_does():
    assert ranking(["a", " ", "b", ""], [1.0, 5.0, 2.0, 4.0]) == [2, 0, 1, 3]


def test_the_good_label_counts_for_a_reply_wherever_it_stands():
    model = tiny(labels=2)
    second_is_good = reward_model("llama", 2).score(REQUEST, CANDIDATES)
    model.config.id2label = {0: "POSITIVE", 1: "NEGATIVE"}
    scores = RewardModel(model, Vocabulary(tokenizer()), RENDERER).score(REQUEST, CANDIDATES)
    assert scores == pytest.approx([-score for score in second_is_good])


def test_a_chat_reward_model_loses_whole_messages_and_keeps_the_end_of_the_turn():
    vocabulary = Vocabulary(tokenizer())
    renderer = Renderer.of("tokenizer", vocabulary.chat_template)
    request = ChatRequest().followed_by("User", "and so on " * 200).followed_by("Bot", "Oh")
    reward = RewardModel(tiny("gpt2", labels=1), vocabulary, renderer)
    for reply, ids in zip(
        ["Yes", "No"], reward.inputs(request.followed_by("User", "Go"), [" Yes", "No"]), strict=True
    ):
        turns = zip(["assistant", "user", "assistant"], ["Oh", "Go", reply], strict=True)
        messages = [{"role": role, "content": text} for role, text in turns]
        assert ids == tokenizer().apply_chat_template(messages, return_dict=False)


def test_a_long_candidate_changes_no_other_score_under_a_dynamic_rope():
    rope = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 100.0}
    changes = {"rope_parameters": rope, "max_position_embeddings": 32}
    reward, candidates = reward_model("llama", **changes), [" very long" * 30, " Good"]
    inputs = reward.inputs(REQUEST, candidates)
    expected = [one_by_one(tiny(labels=1, **changes), [ids])[0] for ids in inputs]
    assert reward.score(REQUEST, candidates) == pytest.approx(expected, abs=1e-4)
