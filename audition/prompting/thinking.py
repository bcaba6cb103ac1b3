"""How a model marks the thought that comes before its reply."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from audition.base.errors import RefusedError
from audition.prompting.guarding import MARK, unguarded
from audition.prompting.template import ASKED, SAID, THOUGHT, ChatTemplate

MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|◁[^◁▷\s]+▷")

_THOUGHT_WORD = re.compile(r"think|thought|reason", re.IGNORECASE)
# A template may open one of these and leave its closing to the model.
_PLAIN_OPENER = re.compile(r"<(think|thinking|thought|reasoning)>")
# A guarded message that starts with a thought. `<think>` may be left out.
_LEADING_THOUGHT = re.compile(
    rf"\s*+(?:([<\[◁]){MARK}?((?:\w+:)?(?:think|thinking|thought|reasoning))([>\]▷]))?"
    rf"(?P<thought>.*?)(?P<closer>(?(1)\1{MARK}?/\2\3|(?<![ `'\"])<{MARK}?/think>))",
    re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Markers:
    opener: str
    closer: str
    bridge: str = ""
    """What stands between the closer and the reply, other than white space."""

    def closes_unopened(self, text: str) -> bool:
        """Whether text with no opener is a thought all the same, and does not just name the tag."""
        before, closed, _ = text.partition(self.closer)
        return bool(closed) and not self.bridge and not before.endswith((" ", "`", "'", '"'))


THINK = Markers("<think>", "</think>")

_TO_FINAL = "<|start|>assistant<|channel|>final<|message|>"
# The markers whose spelling does not show that they belong together.
_KNOWN = (
    Markers("<|channel|>analysis<|message|>", "<|end|>", _TO_FINAL),
    Markers("<|channel|>commentary<|message|>", "<|end|>", _TO_FINAL),
    Markers("<|channel>thought", "<channel|>"),
    Markers("<|inner_prefix|>", "<|inner_suffix|>"),
)


@dataclass(frozen=True)
class Thinking:
    own: tuple[Markers, ...] = ()
    """The markers that the model's tokenizer or template knows, the likeliest first."""
    lead: str = ""
    """What the model writes before a reply that has no thought, such as a channel's name."""
    is_over: bool = False
    """Whether the reply is past the point where a thought could come."""
    is_closed: bool = False
    """For a stream: a thought has been closed, so text stays though another closer follows it."""

    @classmethod
    def of(cls, added_tokens: Collection[str], template: ChatTemplate | None) -> "Thinking":
        words = [*MARKER.findall(template.source if template else ""), *added_tokens]
        found, lead = list(_paired(dict.fromkeys(words))), ""
        if template:
            try:
                found, lead = [*_written_by(template), *found], _lead(template)
            except RefusedError:  # A broken template is refused where it is used.
                lead = ""
        by_opener: dict[str, Markers] = {}
        for markers in found:
            by_opener.setdefault(markers.opener, markers)
        if _KNOWN[0].opener in by_opener:
            lead = _TO_FINAL.partition("assistant")[2]
        return cls(tuple(by_opener.values()), lead)

    @property
    def markers(self) -> tuple[Markers, ...]:
        """The model's own markers, and `<think>`, which any model may know as plain text."""
        if self.is_over:
            return ()
        return self.own if THINK in self.own else (*self.own, THINK)

    def opened_by(self, prompt: str) -> Markers | None:
        """Return the markers of the thought that the prompt's end opens, if it opens one."""
        return next((m for m in self.markers if prompt.rstrip().endswith(m.opener)), None)

    def closed_by(self, prompt: str) -> bool:
        """Whether the prompt ends with a closed thought, as it does with thinking switched off."""
        return prompt.rstrip().endswith(tuple(markers.closer for markers in self.own))

    def skipped_after(self, prompt: str) -> str:
        """Return what closes the thought that the prompt's end opens, if it opens one."""
        markers = self.opened_by(prompt)
        return markers.closer + markers.bridge if markers else ""

    def found_in(self, text: str) -> tuple[str, Markers | None, str]:
        """Split output into the text before a thought, its markers, and the text from it on."""
        for markers in self.markers:
            before, opened, inner = text.partition(markers.opener)
            is_own = markers in self.own
            if opened and (is_own or not before.strip()):
                return before, markers, inner
            # A model that is used to its prompt opening the thought only closes it.
            if is_own and markers.closes_unopened(text):
                before = text.partition(markers.closer)[0] if self.is_closed else ""
                return before, markers, text.removeprefix(before)
        return text, None, ""

    def split(self, message: str) -> tuple[str, str]:
        """Split a written reply into its leading thought, or "", and the rest. Spaces are kept."""
        text = message.lstrip()
        for markers in self.markers:
            # Data for a model whose prompt opens the thought may leave the opener out.
            if text.startswith(markers.opener) or (
                markers in self.own and markers.closes_unopened(text)
            ):
                thought, closed, reply = text.removeprefix(markers.opener).partition(markers.closer)
                if closed:
                    return thought, reply.removeprefix(markers.bridge)
        return "", message


def names_a_thought(token: str) -> bool:
    return bool(MARKER.fullmatch(token) and _THOUGHT_WORD.search(token))


def with_thought_unguarded(message: str) -> str:
    """Unguard the thought markers in a bot's past message, so that a template can find them."""
    match = _LEADING_THOUGHT.match(message)
    if not match:
        return message
    opener = unguarded(message[: match.start("thought")])
    return opener + match["thought"] + unguarded(match["closer"]) + message[match.end() :]


def _paired(words: Collection[str]) -> Iterator[Markers]:
    for word in filter(names_a_thought, words):
        closers = (
            re.sub(r"^(\W+)", r"\1/", word),
            re.sub("begin|start", "end", word),
            re.sub("BEGIN|START", "END", word),
        )
        if closer := next((c for c in closers if c != word and c in words), None):
            yield Markers(word, closer)
        elif _PLAIN_OPENER.fullmatch(word):
            yield Markers(word, closers[0])
    for markers in _KNOWN:
        if all(word in words for word in MARKER.findall(markers.opener + markers.closer)):
            yield markers


def _written_by(template: ChatTemplate) -> Iterator[Markers]:
    """Yield the markers that the template puts around a message's `reasoning_content`."""
    turns = [("user", ASKED), ("assistant", SAID)]
    prompt = template.prompt("", turns[:1], thinking=True).rpartition(ASKED)[2]
    whole = template.transcript("", turns, thinking=True, thought=THOUGHT).rpartition(ASKED)[2]
    before, found, after = whole.partition(THOUGHT)
    between = after.partition(SAID)[0].strip()
    closer, openers = MARKER.match(between), MARKER.findall(before)
    if not (found and closer and openers):
        return
    written = before.removeprefix(prompt).strip() if before.startswith(prompt) else ""
    yield Markers(written or openers[-1], closer[0], between[closer.end() :])


def _lead(template: ChatTemplate) -> str:
    turns = [("user", ASKED), ("assistant", SAID)]
    prompt = template.prompt("", turns[:1]).rpartition(ASKED)[2]
    before = template.transcript("", turns, thinking=False).rpartition(ASKED)[2].partition(SAID)[0]
    lead = before.removeprefix(prompt).strip() if before.startswith(prompt) else ""
    return lead if MARKER.search(lead) and not _THOUGHT_WORD.search(lead) else ""
