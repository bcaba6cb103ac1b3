"""Works out the text that a prompt format puts around a reply, and around its thought."""

from dataclasses import dataclass
from functools import partial

from audition.prompting.rendering import Conversation, Renderer
from audition.prompting.template import ASKED, ASKED_AGAIN, SAID, THOUGHT
from audition.prompting.thinking import MARKER, Markers
from audition.prompting.vocabulary import Vocabulary

_BLANK = "\n\n"
_ALIKE = 6


@dataclass(frozen=True)
class ReplyFormat:
    """The text that a model must write around a reply, found by rendering sample chats."""

    vocabulary: Vocabulary
    gap: str
    """The white space between the prompt and the reply."""
    lead: str
    """All the text between the prompt and a reply that has no thought."""
    closing: str
    """The text that ends the turn."""
    markers: Markers
    opened: str | None
    """If the prompt opens a thought, the white space that it puts after the opener."""
    spelt: tuple[str, str] | None
    """What the template itself writes before a thought and after it, if it takes one apart."""

    @classmethod
    def of(
        cls, renderer: Renderer, vocabulary: Vocabulary, names: tuple[str, str], *, thinking: bool
    ) -> "ReplyFormat":
        renderer = renderer.thinking() if thinking else renderer

        def chat(*turns: tuple[bool, str]) -> Conversation:
            return Conversation("", "", *names, ((False, ASKED), *turns))

        prompt, answered = renderer.render(chat()), chat((True, SAID))
        longer = renderer.render(chat((True, SAID), (False, ASKED_AGAIN)))
        before, _, after = longer.rpartition(SAID)
        # A template may end its prompt with something that no past turn has, such as a thought.
        is_unlike = renderer.template and not before.rstrip().endswith(prompt[-_ALIKE:])
        lead = gap = "" if is_unlike or prompt[-1:].isspace() else before[len(before.rstrip()) :]
        opened = vocabulary.thinking.opened_by(prompt)
        if opened:
            lead = opened.closer + (opened.bridge or _BLANK)
        past, last, spelt = after.partition(ASKED_AGAIN)[0], "", None
        if template := renderer.template:
            written = partial(
                template.transcript, answered.system, answered.turns, thinking=thinking
            )
            head, _, last = written().rpartition(SAID)
            lead = head.removeprefix(prompt) if head.startswith(prompt) else lead
            head, found, rest = written(thought=THOUGHT).partition(THOUGHT)
            if found and head.startswith(prompt):
                spelt = head.removeprefix(prompt), rest.partition(SAID)[0]
        return cls(
            vocabulary=vocabulary,
            gap=gap,
            lead=lead,
            closing=_closing(past, last, renderer, vocabulary.tokenizer.eos_token or ""),
            markers=opened or vocabulary.thinking.markers[0],
            opened=prompt[len(prompt.rstrip()) :] if opened else None,
            spelt=spelt,
        )

    def around(self, message: str) -> str:
        """Return the guarded text to learn for a bot's message, in the model's own markers."""
        thought, reply = map(self.vocabulary.guard, self.vocabulary.thinking.split(message))
        if not thought.strip():
            return self.lead + reply.strip() + self.closing
        if self.spelt:
            before, between = self.spelt
            thought, reply = thought.strip(), reply.strip()
        else:
            before, between = self.gap + self.markers.opener, self.markers.closer
            if self.opened is not None:
                before, thought = "", thought.lstrip() if self.opened else thought
            if self.markers.bridge:
                between += self.markers.bridge
                thought, reply = thought.strip(), reply.strip()
        return before + thought + between + reply + self.closing


def _closing(past: str, last: str, renderer: Renderer, end_of_text: str) -> str:
    """Find what ends a turn, from the text after a `past` reply and after a chat's `last` one."""
    head, found, _ = past.partition(end_of_text or "\0")
    if found and last.startswith(head + found) and not MARKER.sub("", head).strip():
        return head + found
    # Some formats end the last turn with another marker than the turns before it.
    if marker := MARKER.match(last.lstrip()):
        return last.partition(marker[0])[0] + marker[0]
    # A service stops at the marker, or else at the end of the line or of the text.
    stop = renderer.end_of_turn or "\n"
    head, found, _ = past.partition(stop)
    is_closed = found and (renderer.end_of_turn or not any(map(str.isalnum, head)))
    return head + stop if is_closed else end_of_text or "\n"
