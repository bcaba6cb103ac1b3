"""Reads a conversation in one string if it is in Anthropic's form, and refuses rendered ones."""

import re

from audition.inputs.row_files import RowError
from audition.training.data.turns import Speaker, Turn

_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")

_BOS = r"<s>|<bos>|<\|begin_of_text\|>|<\|startoftext\|>|<.begin.of.sentence.>|\[gMASK\]<sop>"
_START = rf"\s*+({_BOS})?\s*+"
_ROLE = "(system|developer|user|assistant|model)"
# A turn's whole header, which a sentence about one of its tokens does not have.
_HEADER = (
    rf"((<\|im_start\|>|<start_of_turn>|<\|turn>){_ROLE}(\n|\Z|<\|im_sep\|>)"
    rf"|<\|\w*start\w*\|>{_ROLE}<\|\w+\|>|<\|START_OF_TURN_TOKEN\|><\|\w+\|>)"
)
_BAR = "[|\uff5c]"
_ASKS = rf"(\[INST\]|\[SYSTEM_PROMPT\]|<{_BAR}(system|user|prompter|human){_BAR}>)"
_ANSWERS = rf"(\[/INST\]|<{_BAR}(assistant|model|bot){_BAR}>)"
_ONLY_NAMED = rf"(?!\W{{0,12}}(and|or|vs|versus|then)?\W{{0,12}}({_ANSWERS}|{_ASKS}))"
_RENDERED = re.compile(
    rf"{_START}({_HEADER}(?=.)|{_ASKS}{_ONLY_NAMED}(?=.*{_ANSWERS}))", re.DOTALL | re.IGNORECASE
)
_ENDS_IN_A_CUE = re.compile(
    r"(?<=>)\s*(<\|im_start\|>assistant|<start_of_turn>model|<\|assistant\|>)\s*\Z"
)
# Alpaca's, Guanaco's and Vicuna's formats, whose markers are plain words.
_WORDS_ASK = re.compile(r"### (Instruction|Human|User):|\bUSER:")
_WORDS_ANSWER = re.compile(r"(### (Response|Assistant):|\bASSISTANT:)\s*\Z")
_ENDS_A_TURN = re.compile(
    r"(?<=\S)(<\|(im_end|eot_id|eot|end|endoftext|end_of_text|return)\|>|<end_of_turn>|</s>)\s*\Z"
)


def transcript_turns(text: str) -> list[Turn] | None:
    """Split `\\n\\nHuman: …\\n\\nAssistant: …` into turns. Other text gives None."""
    if not (text.lstrip().startswith("Human:") and "\n\nAssistant:" in text):
        return None
    _, *pieces = _SPEAKER.split(text)
    turns: list[Turn] = []
    for speaker, said in zip(pieces[::2], pieces[1::2], strict=True):
        role: Speaker = "user" if speaker == "Human" else "bot"
        # Some replies go on under a second `Assistant:`.
        earlier = turns.pop().text + "\n\n" if turns and turns[-1].role == role else ""
        turns.append(Turn(role, (earlier + said.strip()).strip()))
    return turns


def refuse_rendered(text: str, name: str) -> None:
    """Refuse text that is already in a chat format. Text that only mentions its tokens passes."""
    found = _RENDERED.match(text) or _ENDS_IN_A_CUE.search(text[-80:])
    if not found and _WORDS_ASK.search(text):
        found = _WORDS_ANSWER.search(text[-80:])
    # HTML strikes text out with <s>.
    if not found and "<s>" not in text:
        found = _ENDS_A_TURN.search(text[-80:])
    if found:
        raise RowError(
            f"has a `{name}` that is already in a chat format ({found[0].strip()!r:.60}), and "
            "would be wrapped in the model's a second time",
            "Give the bare text, or the turns as a list of messages.",
        )
