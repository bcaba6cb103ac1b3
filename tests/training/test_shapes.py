import json

import pytest
from trl.data_utils import extract_prompt

from audition.inputs.row_files import RowError
from audition.prompting.chat import ChatRequest
from audition.training.data.row_formats import Dialogue, Pair, parse_row

NAN = float("nan")


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def bot(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def part(text, kind="text", **fields):
    return {"type": kind, "text": text, **fields}


def chat(*turns, **fields):
    return {"messages": list(turns), **fields}


def request(*texts, memory=""):
    history = [{"sender": "Bot" if n % 2 else "User", "message": t} for n, t in enumerate(texts)]
    return ChatRequest(memory=memory, chat_history=history)


SYSTEM, USER = {"role": "system", "content": "Kind."}, user("Hi")
ASKED = request("Hi", memory="Kind.")
EARLIER = [user("A"), bot("B"), user("C")]
TRANSCRIPT = "\n\nHuman: A\n\nAssistant: B\n\nHuman: C\n\nAssistant:"
YES_NO = {"chosen": "Yes", "rejected": "No"}
WHOLE = {"chosen": [*EARLIER, bot("Yes")], "rejected": [*EARLIER, bot("No")]}


@pytest.mark.parametrize(
    "row",
    [
        {"id": 7, "system": "Kind.", "data": ["Hi", "Yes"]},
        chat(SYSTEM, USER, bot("Yes"), prompt="Hi", chosen=None, tools=[], label="greeting"),
        {"Messages": json.dumps([SYSTEM, USER, bot([part("Y"), part("es")])])},
        chat({**SYSTEM, "role": "developer"}, user([part("Hi", "input_text")]), bot("Yes")),
        chat(SYSTEM, USER, bot([{"type": "text", "value": "Yes"}], tool_calls=None, weight=None)),
        {
            "conversations": [
                {"from": "system", "value": "Kind."},
                {"from": "Human", "value": "Hi"},
                {"from": "gpt", "value": "Yes", "label": "helpfulness:4"},
            ],
            "mask": "User",
        },
        {"system": "Kind.", "conversation": [{"human": "Hi", "assistant": "Yes"}]},
        {"conversation": [{"system": "Kind.", "input": "Hi", "output": "Yes"}]},
        ASKED.followed_by("Bot", "Yes").model_dump(),
        {"memory": "Kind.", "prompt": "Hi", **YES_NO},
        {"system": "Kind.", "instruction": "Hi", "input": NAN, "output": "Yes", "history": []},
        {"system": "Kind.", "prompt": "Hi", "completion": "Yes", "label": True, "chosen": ""},
        {"system_prompt": "Kind.", "question": "Hi", "response": "Yes", "data": "web"},
        {"prompt": [SYSTEM, USER], "completion": [bot("Yes")]},
        {"prompt": [USER], "completion": [SYSTEM, USER, bot("Yes")]},
        {"input": [SYSTEM, USER], "output": "Yes", "reasoning": "off"},
        chat(SYSTEM, USER, answer="Yes"),
    ],
)
def test_every_shape_of_dialogue_is_the_same_request(row):
    assert parse_row(row, "sft") == Dialogue(request("Hi", "Yes", memory="Kind."), (1,))


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Spell cat.", "input": "cat", "text": "### Instruction:\nSpell cat."},
        {"instruction": "Spell cat.", "input": "cat", "prompt": "### Instruction:\nSpell cat."},
        {"instruction": "Spell cat.\ncat", "context": ""},
        {"prompt": "Spell cat.\ncat", "question": "Spell cat."},
        {"question": "Spell cat.", "context": ["cat"]},
    ],
)
def test_an_input_follows_its_instruction_on_a_new_line(row):
    assert parse_row({**row, "output": 3}, "sft").request == request("Spell cat.\ncat", "3")


@pytest.mark.parametrize(
    ("row", "learnt"),
    [
        (chat(*EARLIER, bot("Yes")), (1, 3)),
        (chat(*(user(t, weight=1) if t in "AC" else bot(t) for t in "ABC"), bot("Yes")), (1, 3)),
        (chat(*EARLIER, bot("Yes", weight=0)), (1,)),
        ({"history": [["A", "B"]], "instruction": "C", "output": "Yes"}, (1, 3)),
        ({"prompt": EARLIER, "completion": [bot("Yes")]}, (3,)),
        ({"prompt": EARLIER, "completion": [*EARLIER, bot("Yes")]}, (3,)),
        ({"prompt": EARLIER[:1], "completion": [*EARLIER[1:], bot("Yes")]}, (1, 3)),
        ({"prompt": TRANSCRIPT, "response": "Yes"}, (3,)),
        ({"history": [["A", "B"]], "instruction": "C", **YES_NO}, (3,)),
        (WHOLE, (3,)),
    ],
)
def test_the_loss_covers_the_replies_that_the_shape_means(row, learnt):
    assert parse_row(row, "sft") == Dialogue(request("A", "B", "C", "Yes"), learnt)


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [
        ("weight", 0, 1),
        ("Weight", "0", "1.0"),
        ("loss_weight", 0.0, 1.0),
        ("train", False, True),
        ("training", "false", None),
        ("loss", False, True),
        ("label", False, True),
        ("mask", True, False),
        ("masked", True, False),
    ],
)
def test_a_reply_marked_not_to_be_learnt_stays_as_context(name, no, yes):
    expected = Dialogue(request("A", "B", "C", "D", memory="Kind."), (3,))
    first, second = user("A", **{name: no}), user("C", **{name: no})
    whole = chat(SYSTEM, first, bot("B", **{name: no}), second, bot("D", **{name: yes}))
    in_parts = chat(SYSTEM, first, bot([part("B", **{name: no})]), second, bot("D"))
    assert parse_row(whole, "sft") == parse_row(in_parts, "sft") == expected


@pytest.mark.parametrize(
    ("objective", "row"),
    [
        ("sft", chat(USER, bot("No", weight=0))),
        ("sft", chat(USER, bot("No"), weight=0)),
        ("sft", chat(USER, bot("No"), kto_tag=False)),
        ("sft", chat(USER, bot("", reasoning="Hm."))),
        ("sft", {"prompt": "Hi", "completion": "No", "label": False}),
        ("sft", {"prompt": EARLIER, "chosen": " ", "rejected": "No"}),
        ("dpo", {"prompt": "Hi", "chosen": bot("Yes", weight=0), "rejected": "No"}),
        ("dpo", {"prompt": "Hi", "chosen": "Yes", "rejected": "Yes "}),
    ],
)
def test_a_row_with_nothing_to_learn_is_left_out(objective, row):
    assert parse_row(row, objective) is None


@pytest.mark.parametrize(
    "row",
    [
        chat(USER, bot("Yes", reasoning_content="Hm.")),
        chat(USER, bot("\nYes", reasoning="\nHm.\n", thinking="")),
        chat(user("Hi", thinking="Not the bot's."), bot("Yes", thinking="<think>Hm.</think>")),
        chat(USER, bot("<think>\nHm.\n</think>\nYes", reasoning_content="Hm.")),
        chat(USER, bot([{"type": "thinking", "thinking": "Hm."}, part("Yes")])),
        chat(USER, bot([{"type": "thinking", "thinking": [part("Hm.")]}, part("Yes")])),
        chat(USER, bot([{"type": "reasoning", "value": "Hm."}, part("Yes")])),
        {"question": "Hi", "reasoning": "Hm.", "answer": "Yes"},
        {"prompt": "Hi", "chosen": bot("Yes", reasoning="Hm."), "rejected": "No", "reasoning": "A"},
    ],
)
def test_a_thought_given_apart_is_folded_into_its_reply(row):
    assert parse_row(row, "sft").request == request("Hi", "<think>\nHm.\n</think>\n\nYes")


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Kind.", "prompt": "Hi", **YES_NO, "label": 0},
        {"system": "Kind.", "question": "Hi", **YES_NO},
        {"system": "Kind.", "input": "Hi", "chosen_response": "Yes", "rejected_response": "No"},
        {"prompt": [SYSTEM, USER], "chosen": [bot("Yes")], "rejected": bot("No", weight=0)},
        {"prompt": ASKED.model_dump(), **YES_NO},
        {**ASKED.model_dump(), **YES_NO},
        {"chosen": [SYSTEM, USER, bot("Yes")], "rejected": [SYSTEM, USER, bot("No")]},
        {"prompt": [SYSTEM], "chosen": [USER, bot("Yes")], "rejected": [USER, bot("No")]},
        {
            "input": chat(SYSTEM, USER, tools=[], parallel_tool_calls=True),
            "preferred_output": [bot("Yes")],
            "non_preferred_output": [bot("No")],
        },
        chat(SYSTEM, USER, bot("Yes"), rejected_response="No"),
    ],
)
def test_every_shape_of_pair_is_the_same_pair(row):
    assert parse_row(row, "dpo") == Pair(ASKED, "Yes", "No")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "A", **WHOLE, "messages": WHOLE["chosen"]},
        {"prompt": None, **WHOLE},
        {"prompt": EARLIER, **WHOLE},
        {"prompt": [user("A, in other words")], **WHOLE},
        {"prompt": EARLIER[:2], **{name: turns[2:] for name, turns in WHOLE.items()}},
        {"conversations": EARLIER, "chosen": {"from": "gpt", "value": "Yes"}, "rejected": "No"},
        chat(*WHOLE["chosen"], **YES_NO),
        {"chosen": f"{TRANSCRIPT} Yes", "rejected": f"{TRANSCRIPT} No"},
        {"chosen": f"{TRANSCRIPT.strip()} Yes", "rejected": f"{TRANSCRIPT}\n\nAssistant: No"},
        {"prompt": TRANSCRIPT, **YES_NO},
        {"prompt": TRANSCRIPT, "chosen": f"{TRANSCRIPT} Yes", "rejected": f"{TRANSCRIPT} No"},
    ],
)
def test_a_pairs_earlier_turns_are_read_once_wherever_they_stand(row):
    assert parse_row(row, "reward") == Pair(request("A", "B", "C"), "Yes", "No")


def test_two_texts_are_split_where_trl_splits_them_but_not_in_a_word():
    row = {"chosen": "The sky is blue.", "rejected": "The sky is green."}
    prompt, chosen, rejected = (text.strip() for text in extract_prompt(row).values())
    assert parse_row(row, "dpo") == Pair(request(prompt), chosen, rejected)
    assert parse_row({**row, "rejected": "The sky is black."}, "dpo").rejected == "black."


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
        "Hi<|im_end|>\n<|im_start|>assistant\n",
        "<s>[INST] Hi [/INST]",
        "[INST] <<SYS>>\nKind.\n<</SYS>>\n\nHi [/INST] Yes",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>",
        "<bos><start_of_turn>user\nHi<end_of_turn>\n",
        "<|system|>\n</s>\n<|user|>\nHi</s>\n<|assistant|>\n",
        "<\uff5cUser\uff5c>Hi<\uff5cAssistant\uff5c>",
        "<|start|>user<|message|>Hi<|end|><|start|>assistant",
        "Below is an instruction.\n\n### Instruction:\nHi\n\n### Response:\n",
        "A chat. USER: Hi ASSISTANT:",
        "Yes.<|im_end|>\n",
    ],
)
def test_text_that_is_already_rendered_is_refused(text):
    rows = [{"prompt": text, "completion": "Yes"}, {"prompt": "Hi", **YES_NO, "chosen": text}]
    for row in rows:
        with pytest.raises(RowError) as raised:
            parse_row(row, "sft")
        assert "already in a chat format" in raised.value.fault


@pytest.mark.parametrize(
    "text",
    [
        "What does <|im_start|> mean?",
        "<|im_start|> is which token?",
        "A turn ends with <|im_end|>",
        "[INST] and [/INST] are whose tags?",
        "Is this right?\n<|im_start|>user\nHi<|im_end|>\nI get errors.",
        "Why does Llama use [INST] Hi [/INST]",
        "Strike it: <s>old</s>",
        "Human: is that a noun?",
        '[{"role": "engineer", "content": "none"}]',
    ],
)
def test_text_that_only_mentions_a_format_stays_text(text):
    assert parse_row({"prompt": text, "completion": text}, "sft").request == request(text, text)


@pytest.mark.parametrize(
    ("objective", "row", "said"),
    [
        ("sft", ["Hi", "Yes"], "is not an object"),
        ("sft", {"text": "Hi"}, "holds no dialogue, only text"),
        ("sft", {"prompt": "Hi", "completion": None}, "holds no dialogue, only prompt"),
        ("sft", {"instruction": "", "input": "", "output": "Yes"}, "holds no dialogue"),
        ("dpo", {"chosen": f"{TRANSCRIPT} Yes", "rejected": "No"}, "differ before"),
        ("sft", {"data": ["Hi", None]}, "turn"),
        ("sft", {"data": "['Hi' 'Yes']"}, "text, not a list"),
        ("sft", {"prompt": f"[{USER}\n {USER}]", "output": "Yes"}, "text, not a list"),
        ("sft", {"data": ["Hi", "Yes"], "bot_name": "User"}, "one name"),
        ("sft", {"instruction": "Hi", "output": ["Yes", "No"]}, "2 replies"),
        ("sft", chat(USER, {"role": "tool", "content": "4"}), "'tool' in turn 2"),
        ("sft", chat(USER, {"from": "function_call", "value": "{}"}), "call no tools"),
        ("sft", chat(USER, bot("Wait.", tool_calls=[{"id": "1"}])), "`tool_calls` in turn 2"),
        ("sft", chat(USER, bot([{"type": "tool_use"}])), "call no tools"),
        ("sft", chat(USER, bot("Yes"), tools='[{"name": "add"}]'), "call no tools"),
        ("sft", chat(user([{"type": "image_url"}]), bot("A cat.")), "'image_url' in turn 1"),
        ("sft", chat(user("<image>"), bot("A cat."), images=["cat.jpg"]), "text only"),
        ("sft", chat(USER, bot("Hm.", channel="analysis"), bot("Yes")), "`thinking`"),
        ("sft", chat(USER, bot("Yes", weight=0.5)), "`weight` 0.5 in turn 2"),
        ("sft", chat(USER, bot("Yes", weight="high")), "`weight` 'high'"),
        ("sft", chat(USER, bot("Yes", loss_mask=[0, 1])), "whole or not at all"),
        ("sft", chat(USER, bot("Yes", weight=1, train=False)), "disagree"),
        ("sft", chat(USER, bot("Yes", mask=1)), "some trainers learn and others hide"),
        ("sft", chat(USER, bot("Yes", train_detail=[{"end_offset": 1}])), "parts of a text"),
        ("sft", chat(USER, bot([part("Y", train=False), part("es")])), "only a part"),
        ("sft", chat(user("Hi", train=True), bot("Yes")), "which is the user's"),
        ("sft", chat(user("A", weight=0), bot("B"), user("C", weight=1)), "the user's turns"),
        ("sft", chat(USER, bot("Yes"), mask="Assistant"), "hides the bot's turns"),
        ("sft", chat(USER, bot("Yes"), weight=0.3), "weighs all rows alike"),
        ("sft", {"prompt": "Hi", "completion": "No", "label": 0}, "`label` 0"),
        ("dpo", {"data": ["Hi", "Yes"]}, "no `chosen` and `rejected`"),
        ("dpo", {"prompt": "Hi", "chosen": "Yes"}, "no `rejected`"),
        ("dpo", {"chosen": "I do", "rejected": "I don't"}, "no `prompt`"),
        ("dpo", {"prompt": None, "chosen": "I am so", "rejected": "I am not"}, "no `prompt`"),
        ("dpo", {"chosen": [USER, bot("Yes")], "rejected": [SYSTEM, bot("No")]}, "differ before"),
        ("dpo", {"input": chat(USER, tools=[{}]), **YES_NO}, "`tools` in `input`"),
        ("reward", {"prompt": {"memmory": ""}, **YES_NO}, "`memmory`"),
    ],
)
def test_a_faulty_row_says_what_is_wrong(objective, row, said):
    with pytest.raises(RowError) as raised:
        parse_row(row, objective)
    assert said in f"{raised.value.fault} {raised.value.fix}"


def test_a_system_turn_in_mid_dialogue_does_not_reach_the_replies_before_it():
    later = {"role": "system", "content": "Shout."}
    read = parse_row(chat(SYSTEM, USER, bot("Yes"), later, USER, bot("YES")), "sft")
    said = [message.message for message in read.request.chat_history]
    assert (read.request.memory, read.learnt) == ("Kind.", (1, 4))
    assert said == ["Hi", "Yes", "[System: Shout.]", "Hi", "YES"]


def test_a_reply_that_was_cut_off_in_its_thought_is_not_learnt():
    assert parse_row(chat(USER, bot("<think>\nFirst,")), "sft") is None
    assert parse_row({"prompt": "Hi", "chosen": "Yes", "rejected": "<think>So"}, "dpo") is None
