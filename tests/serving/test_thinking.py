"""A thought is never in a reply, nor in what is ranked. Only a turn's tokens end one."""

import asyncio

import pytest
import torch

from audition.submission import GenerationParams
from tests.serving.test_responder import REQUEST
from tests.support.artifacts import responding, stored
from tests.support.models import CHATML, checked, logits, save, tiny
from tests.support.reciting import byte_tokenizer, recited, reciting

TURNS = ["<|im_start|>", "<|im_end|>"]
OPENING = CHATML.replace("assistant\n{% endif", "assistant\n<think>\n{% endif")
SWITCHED = CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"
CHANNELS = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"]
FINAL = "<|start|>assistant<|channel|>final<|message|>"
TAGS = ["<think>", "</think>"]
END = "Yes!<|im_end|>"


def words(template=CHATML, special=(), ordinary=()):
    return byte_tokenizer(template, [*TURNS, *special], ordinary)


@pytest.mark.parametrize("kind", ["special", "ordinary"])
@pytest.mark.parametrize(
    "markers",
    [
        "<think> </think>",
        "[THINK] [/THINK]",
        "<seed:think> </seed:think>",
        "◁think▷ ◁/think▷",
        "<|START_THINKING|> <|END_THINKING|>",
        "<|begin_of_thought|> <|end_of_thought|>",
        "<|inner_prefix|> <|inner_suffix|>",
    ],
)
def test_a_thought_is_left_out_whatever_its_markers(markers, kind):
    opener, closer = markers.split()
    thought = f"{opener}One.\nTwo.{closer}"
    reply, prompts = recited(
        words(**{kind: [opener, closer]}),
        thought + END,
        "\n\n" + END,
        stop=["\n"],
        max_thinking_tokens=50,
        max_output_tokens=7,
    )
    assert (reply.text, reply.finish_reason) == ("Yes!", "stop")
    assert (reply.thinking_tokens, reply.tokens) == (11, 7)
    assert prompts[1] == prompts[0] + thought


@pytest.mark.parametrize(
    ("tokenizer", "said", "continued"),
    [
        (words(), "<think>hm</think>", "<think>hm</think>"),
        (words(ordinary=TAGS), "hm</think>", "hm</think>"),
        (words(OPENING), "hm</think>", "hm</think>"),
        (words(OPENING), "hm<|im_end|>", "hm</think>"),
        (words(OPENING), "m" * 99, "m" * 40 + "</think>"),
        (
            words(special=["<|channel>", "<channel|>"]),
            "<|channel>thought\nhm<channel|>",
            "<|channel>thought\nhm<channel|>",
        ),
        (
            words(special=CHANNELS),
            "<|channel|>analysis<|message|>hm<|end|>",
            f"<|channel|>analysis<|message|>hm<|end|>{FINAL}",
        ),
    ],
    ids=["as text", "no opener", "opened", "never closed", "over budget", "gemma", "channels"],
)
def test_the_reply_is_asked_for_where_the_thought_ends(tokenizer, said, continued):
    reply, prompts = recited(tokenizer, said, END, max_thinking_tokens=40)
    assert reply.text == "Yes!"
    assert prompts[1] == prompts[0] + continued


def test_with_no_budget_a_thought_is_closed_at_once():
    reply, prompts = recited(words(ordinary=TAGS), "<think>hm hm", END, max_thinking_tokens=0)
    assert (reply.text, reply.thinking_tokens) == ("Yes!", 1)
    assert prompts[1].endswith("assistant\n<think></think>")


@pytest.mark.parametrize(
    ("room", "thought"),
    [(9000, "m" * 99 + "</think>"), (100, "m" * 52 + "</think>")],
    ids=["all", "cut"],
)
def test_a_thought_that_nothing_foretold_gets_what_the_prompt_leaves(room, thought):
    said = "m" * 99 + "</think>"
    reply, prompts = recited(words(), "<think>" + said, said, END, max_input_tokens=room)
    assert reply.text == "Yes!"
    assert prompts[-1] == f"{prompts[0]}<think>{thought}"


@pytest.mark.parametrize(
    ("tags", "said"),
    [((), "Use <think>, then</think>."), (TAGS, "Close it with </think> and go on.")],
)
def test_a_reply_that_only_names_the_tags_is_whole(tags, said):
    reply, _ = recited(words(ordinary=tags), f"{said}<|im_end|>", max_thinking_tokens=40)
    assert reply.text == said


def test_what_is_said_around_a_thought_is_kept():
    reply, _ = recited(words(ordinary=TAGS), "Well, <think>hm</think>", END, max_thinking_tokens=40)
    assert reply.text == "Well, Yes!"


def test_a_model_that_only_thinks_says_nothing():
    reply, _ = recited(words(), *["<think>hm</think>"] * 4, max_thinking_tokens=99)
    assert reply.text == ""


def test_a_reply_without_a_thought_does_not_get_the_thoughts_budget():
    reply, _ = recited(words(), "abcdefgh", max_thinking_tokens=40, max_output_tokens=3)
    assert (reply.text, reply.finish_reason) == ("abc", "length")


def test_a_channels_name_is_not_shown():
    reply, _ = recited(words(special=CHANNELS), "<|channel|>final<|message|>Yes!<|return|>")
    assert reply.text == "Yes!"


@pytest.mark.parametrize(
    ("token", "options", "text"),
    [
        ("<|happy|>", {}, "ab"),
        ("[TOOL_CALLS]", {}, "ab"),
        ("<|happy|>", {"stop": ["<|happy|>"]}, "a"),
        ("<|im_start|>", {}, "a"),
        ("<|im_end|>", {"formatter": "pygmalion"}, "a"),
        ("<s>", {}, "a"),
    ],
)
def test_a_special_token_ends_a_reply_only_if_it_ends_or_opens_a_turn(token, options, text):
    tokenizer = words(special=["<|happy|>", "[TOOL_CALLS]"])
    assert recited(tokenizer, f"a{token}b</s>", **options)[0].text == text


@pytest.mark.parametrize(
    ("tokenizer", "given", "budget"),
    [
        (words(), {}, None),
        (words(SWITCHED), {}, None),
        (words(SWITCHED + "{{ raise_exception('No') if enable_thinking }}"), {}, None),
        (words(SWITCHED), {"formatter": "chatml"}, 960),
        (words(OPENING), {}, 960),
        (words(special=["[THINK]", "[/THINK]"]), {"max_input_tokens": 100}, 1024),
        (words(OPENING), {"max_thinking_tokens": 1500}, 1500),
    ],
)
def test_only_a_model_that_may_think_gets_a_budget_for_it(tmp_path, tokenizer, given, budget):
    found = checked(save(tiny(vocab_size=len(tokenizer)), tmp_path, tokenizer), **given)
    params = found.submission.generation_params
    assert (found.problems, params.max_thinking_tokens) == ([], budget)
    assert params.total_tokens <= 2048
    assert any("may think" in note for note in found.notes) == bool(budget)


def test_a_thought_that_cannot_fit_the_context_is_refused(tmp_path):
    (problem,) = checked(save(tiny(), tmp_path, words()), max_thinking_tokens=2048).problems
    assert problem.code == "context_exceeded"
    assert "max_thinking_tokens (2048)" in problem.message


def test_a_service_scores_the_reply_alone_and_at_the_end_of_its_turn(tmp_path):
    tokenizer = words(special=["[THINK]", "[/THINK]"])
    ids = tokenizer.encode(f"[THINK]hm[/THINK]{END}", add_special_tokens=False)
    reward = tiny(labels=1, pad_token_id=0)
    model = save(reciting(ids), tmp_path / "model", tokenizer)
    ranked_by = {"role": "reward", "reward_repo": str(save(reward, tmp_path / "rm", tokenizer))}
    loading = responding(
        stored(model, tmp_path / "a", "none"),
        reward_uri=stored(model, tmp_path / "b", **ranked_by),
        formatter="tokenizer",
        reward_formatter="tokenizer",
        generation_params=GenerationParams(best_of=2, top_k=1, max_thinking_tokens=9),
    )
    with loading as responder:
        reply = asyncio.run(responder.reply(REQUEST))
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes!"}]
    whole = tokenizer.apply_chat_template(messages, return_dict=False)
    score = pytest.approx(logits(reward, torch.tensor([whole])).item(), abs=1e-4)
    assert [(c.text, c.score) for c in reply.candidates] == [("Yes!", score)] * 2
    assert (reply.output_tokens, reply.thinking_tokens) == (5, 4)
