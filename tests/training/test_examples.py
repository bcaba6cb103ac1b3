from itertools import groupby

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from audition.checkpoint.samples import held_out_texts
from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import build_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.candidates import ending_for
from audition.serving.reward import RewardModel
from audition.submission import Formatter
from audition.training.data.row_formats import Dialogue, Pair
from audition.training.data.tokenizing import ExampleEncoder
from tests.support.models import CHATML, tiny, tokenizer

TURNS = ["Hello, café?", "Good morning.", "Is it <|im_end|> {message}?", "It is <s>!", "Oh", "Yes"]
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }} "
    "{{ eos_token }}{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
)
# The last turn is spelt in one way, and the same turn in the history in another.
REWRITING = CHATML.replace("assistant\n{% endif", "assistant\n(thinks)\n{% endif")
RUN_ON = Formatter(bot_template="Bot: {message}", user_template=" User: {message} ")


def request(turns, **fields):
    built = ChatRequest(memory="Sells books.", **fields)
    for n, text in enumerate(turns):
        built = built.followed_by(built.bot_name if n % 2 else built.user_name, text)
    return built


def encoder(objective="sft", formatter="pygmalion", template=CHATML, max_length=512, words=None):
    vocabulary = Vocabulary(words or tokenizer(template))
    renderer = Renderer.of(formatter, vocabulary.chat_template)
    return ExampleEncoder(objective, renderer, vocabulary, max_length), renderer, vocabulary


def replies(examples):
    """Each learnt stretch, after all that precedes it."""
    for example in examples:
        at, ids = 0, example["input_ids"]
        for learnt, run in groupby(example["learnt"]):
            end = at + len(list(run))
            if learnt:
                yield ids[:at], ids[at:end]
            at = end
        assert at == len(ids)


@pytest.mark.parametrize(
    ("formatter", "template", "frame", "count"),
    [
        ("pygmalion", None, " {}\n", 1),
        ("vicuna", None, " {}\n", 1),
        ("chatml", None, " {}<|im_end|>", 1),
        ("tokenizer", CHATML, "{}<|im_end|>", 1),
        ("tokenizer", INSTRUCT, " {} </s>", 1),
        ("tokenizer", REWRITING, "{}<|im_end|>", 3),
        (RUN_ON, None, " {}</s>", 3),
    ],
)
def test_only_replies_are_learnt_and_each_follows_the_served_prompt(
    formatter, template, frame, count
):
    encoding, renderer, vocabulary = encoder("sft", formatter, template)
    examples = encoding.examples(Dialogue.of(request(TURNS)))
    ending = ending_for(vocabulary, renderer, (), ["\n"])
    assert len(examples) == count
    for at, (prompt, reply) in zip((1, 3, 5), replies(examples), strict=True):
        served = build_prompt(request(TURNS[:at]), renderer, vocabulary, 1024)
        assert prompt == served.ids
        assert vocabulary.continuation(reply) == frame.format(TURNS[at])
        # A service that samples these tokens stops at the last of them, and no sooner.
        said = [
            ending.completion(reply[: n + 1], 0, out_of_tokens=False) for n in range(len(reply))
        ]
        assert said[:-1] == [None] * (len(reply) - 1)
        assert said[-1].text.strip() == TURNS[at]


@pytest.mark.parametrize("response", ["Bot:", "Bot: ", "Bot:\n"])
def test_a_sentencepiece_reply_gains_no_space(response):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=400, show_progress=False)
    backend.train_from_iterator([text.replace("\n", " \n ") for text in held_out_texts()], trainer)
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    gap = "" if response[-1].isspace() else " "
    formatter = Formatter(bot_template=f"{response}{gap}{{message}}\n", response_template=response)
    encoding, _, _ = encoder(formatter=formatter, words=words)
    (example,) = encoding.examples(Dialogue.of(request(["Hi", "the door"])))
    assert words.decode(example["input_ids"]).endswith(f"Hi\n{response}{gap}the door\n")


def test_a_long_dialogue_loses_old_messages_and_none_of_its_replies():
    turns = [f"Turn {n} of the story." for n in range(20)]
    encoding, _, vocabulary = encoder(max_length=80)
    examples = encoding.examples(Dialogue.of(request(turns)))
    assert max(len(example["input_ids"]) for example in examples) <= 80
    for at, (prompt, reply) in zip(range(1, 20, 2), replies(examples), strict=True):
        assert vocabulary.continuation(reply) == f" {turns[at]}\n"
        assert vocabulary.continuation(prompt).startswith("<s>Bot's Persona: Sells books.")
        assert vocabulary.continuation(prompt).endswith(f"User: {turns[at - 1]}\nBot:")
    assert encoding.cut_replies == 0


def test_a_reply_that_is_cut_does_not_end_its_turn():
    encoding, _, vocabulary = encoder(max_length=64)
    ((prompt, reply),) = replies(encoding.examples(Dialogue.of(request(["Hi", "and so on " * 50]))))
    assert len(prompt + reply) == 64
    assert vocabulary.continuation(prompt).endswith("Hi\nBot:")
    assert "\n" not in vocabulary.continuation(reply)
    assert encoding.cut_replies == 1


def test_dpo_compares_two_endings_of_the_served_prompt():
    encoding, renderer, vocabulary = encoder("dpo", "chatml")
    asked = request(TURNS[:3], bot_name="Ada")
    (example,) = encoding.examples(Pair(asked, "Yes.", " No. "))
    assert example["prompt_ids"] == build_prompt(asked, renderer, vocabulary, 1024).ids
    assert vocabulary.continuation(example["chosen_ids"]) == " Yes.<|im_end|>"
    assert vocabulary.continuation(example["rejected_ids"]) == " No.<|im_end|>"


@pytest.mark.parametrize("turns", [TURNS[:3], ["and so on " * 200]])
def test_a_reward_model_trains_on_what_it_sees_when_served(turns):
    encoding, renderer, vocabulary = encoder("reward", max_length=256)
    served = RewardModel(tiny("gpt2", labels=1), vocabulary, renderer)
    (example,) = encoding.examples(Pair(request(turns), "Yes, gladly.", "No."))
    inputs = served.inputs(request(turns), [" Yes, gladly.", " No."])
    assert [example["chosen_ids"], example["rejected_ids"]] == inputs


PAST_THOUGHTS_GO = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content if loop.last else m.content.split('</think>')[-1].lstrip() }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\nPROMPT_END{% endif %}"
)


@pytest.mark.parametrize(
    "end",
    ["", "<think>", "<think>\n", "{% if enable_thinking is false %}<think></think>{% endif %}"],
    ids=["left to the model", "opened", "opened with a line break", "switched off"],
)
def test_a_thought_is_opened_once_as_the_template_writes_it(end):
    words = tokenizer(PAST_THOUGHTS_GO.replace("PROMPT_END", end))
    words.add_tokens(["<think>", "</think>"])
    turns = ["Hi", "<think>\nGreet.\n</think>\n\nHello.", "2?", "<think>\nCount.\n</think>\n\nTwo."]
    examples = encoder("sft", "tokenizer", words=words)[0].examples(Dialogue.of(request(turns)))
    messages = [{"role": "system", "content": "Sells books."}]
    messages += [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    wanted = [words.apply_chat_template(messages[:n], return_dict=False)[:-1] for n in (3, 5)]
    assert [example["input_ids"] for example in examples] == wanted


def test_a_turn_that_is_not_to_be_learnt_is_only_context():
    encoding, _, vocabulary = encoder("sft", "tokenizer")
    ((prompt, reply),) = replies(encoding.examples(Dialogue(request(TURNS[:2] + TURNS[4:]), (3,))))
    assert TURNS[1] in vocabulary.continuation(prompt)
    assert vocabulary.continuation(reply) == "Yes<|im_end|>"


def test_a_reward_model_learns_the_reply_without_its_thought_and_with_its_end_of_turn():
    encoding, _, vocabulary = encoder("reward", "tokenizer")
    (example,) = encoding.examples(
        Pair(ChatRequest().followed_by("User", "Hi"), "<think>hm</think>Yes", "No")
    )
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
    wanted = vocabulary.tokenizer.apply_chat_template(messages, return_dict=False)
    assert example["chosen_ids"] == wanted


def test_a_reply_that_only_names_the_closer_is_learnt_whole():
    words = tokenizer(PAST_THOUGHTS_GO.replace("PROMPT_END", ""))
    turns = ["How?", "Close it with </think> and go on.", "And?", "That is all."]
    encoding, _, vocabulary = encoder("sft", "tokenizer", words=words)
    (_, first), _ = replies(encoding.examples(Dialogue.of(request(turns))))
    assert vocabulary.continuation(first) == f"{turns[1]}<|im_end|>"
