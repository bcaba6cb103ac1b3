"""A request as a model's input, within the token budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from audition.prompting.budget import shortened
from audition.prompting.chat import ChatRequest
from audition.prompting.guarding import unguarded
from audition.prompting.rendering import Conversation, Renderer
from audition.prompting.vocabulary import Vocabulary

# Text longer than this per token of budget counts as over it, without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 32
# Tokenizing this much takes a few milliseconds.
_QUICK_CHARACTERS = 8000


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


def quick_prompt(
    request: ChatRequest, renderer: Renderer, vocabulary: Vocabulary, budget: int
) -> Prompt | None:
    """Build the prompt of a short chat that needs no cutting. Returns None for any other."""
    texts = (request.memory, request.prompt, *(m.message for m in request.chat_history))
    most = min(_QUICK_CHARACTERS, budget * MAX_CHARACTERS_PER_TOKEN)
    if renderer.template or sum(len(text) + 1 for text in texts) > most:
        return None
    text = renderer.render(Conversation.of(request, vocabulary.guard))
    ids = vocabulary.opened(vocabulary.encode(text)) if len(text) <= most else []
    return Prompt(unguarded(text), ids) if 0 < len(ids) <= budget else None


def build_prompt(
    request: ChatRequest, renderer: Renderer, vocabulary: Vocabulary, budget: int
) -> Prompt:
    @cache
    def encoded(text: str) -> list[int]:
        return _ids(text, renderer, vocabulary)

    def fits(chat: Conversation) -> bool:
        text = renderer.render(chat)
        return len(text) <= budget * MAX_CHARACTERS_PER_TOKEN and len(encoded(text)) <= budget

    chat = Conversation.of(request, vocabulary.guard)
    text = renderer.render(shortened(chat, fits, whole_messages=renderer.whole_messages))
    # Templates that are all empty leave nothing to continue from.
    ids = encoded(text) or vocabulary.encode("\n")
    if len(ids) <= budget:
        return Prompt(unguarded(text), ids)
    # The templates and names alone are over budget: keep their end.
    opening = _opening_of(ids, vocabulary)[: budget - 1]
    tail = ids[len(opening) - budget :]
    return Prompt(vocabulary.continuation(tail), opening + tail)


def reward_inputs(
    request: ChatRequest,
    candidates: Sequence[str],
    renderer: Renderer,
    vocabulary: Vocabulary,
    limit: int,
) -> list[list[int]]:
    """Encode the context plus each candidate. All lose the same start, so all are judged alike."""
    chat, most = Conversation.of(request, vocabulary.guard), limit * MAX_CHARACTERS_PER_TOKEN
    replies = [vocabulary.guard(candidate) for candidate in candidates]
    if renderer.template:
        longest = max(replies, key=lambda reply: len(vocabulary.encode(reply)))

        def fits(chat: Conversation) -> bool:
            text = renderer.with_reply(chat, longest)
            return len(text) <= most and len(vocabulary.encode(text)) <= limit

        # Whole messages go, so that what is left is still a chat in the model's format.
        chat = shortened(chat, fits, whole_messages=True)
    written = [renderer.with_reply(chat, reply) for reply in replies]
    surplus = max(0, min(map(len, written)) - most)
    inputs = [_ids(text[surplus:], renderer, vocabulary) for text in written]
    opening = _opening_of(inputs[0], vocabulary)
    closing = [] if renderer.template else vocabulary.closing
    bodies, room = [ids[len(opening) :] for ids in inputs], limit - len(opening) - len(closing)
    # A very long candidate must not cut a short one away altogether.
    cut = max(0, min(max(map(len, bodies)) - room, min(map(len, bodies)) - room // 2))
    return [opening + body[cut:][-room:] + closing or vocabulary.encode("\n") for body in bodies]


def _ids(text: str, renderer: Renderer, vocabulary: Vocabulary) -> list[int]:
    """Encode with BOS, unless a chat template wrote the text: it adds its own, or wants none."""
    ids = vocabulary.encode(text)
    return ids if renderer.template else vocabulary.opened(ids)


def _opening_of(ids: list[int], vocabulary: Vocabulary) -> list[int]:
    opening = vocabulary.opening
    return opening if ids[: len(opening)] == opening else []
