"""What to leave out of a conversation that is over its token budget."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from audition.prompting.rendering import Conversation

# A family of conversations, each shorter than the last, and the number of its shortest member.
_Cut = tuple[Callable[[int], Conversation], int]


def shortened(
    chat: Conversation, fits: Callable[[Conversation], bool], *, whole_messages: bool
) -> Conversation:
    """Return the most of `chat` that fits, or the least that can stay if nothing does.

    Old messages go first, then the prompt from its start, then the memory from its end, and last
    the start of the newest message.
    """
    if fits(chat):
        return chat
    dropped = _least(lambda count: fits(_without_oldest(chat, count)), len(chat.messages) - 1)
    if dropped is not None:
        kept = _without_oldest(chat, dropped)
        if whole_messages:
            return kept
        cut, most = _cut_first_message(_without_oldest(chat, dropped - 1))
        amount = _least(lambda amount: fits(cut(amount)), most)
        return kept if amount is None else cut(amount)
    chat = _without_oldest(chat, max(0, len(chat.messages) - 1))
    for cut, most in _last_cuts(chat):
        amount = _least(lambda amount: fits(cut(amount)), most)  # noqa: B023
        if amount is not None:
            return cut(amount)
        chat = cut(most)
    return chat


def _last_cuts(chat: Conversation) -> Iterator[_Cut]:
    prompt, memory = chat.prompt or "", chat.memory or ""
    yield (lambda n: replace(chat, prompt=prompt[n:] or None)), len(prompt)
    bare = replace(chat, prompt=None, memory=None)
    yield (lambda n: replace(bare, memory=memory[: len(memory) - n] or None)), len(memory)
    if chat.messages:
        yield _cut_first_message(bare)


def _without_oldest(chat: Conversation, count: int) -> Conversation:
    return replace(chat, messages=chat.messages[count:])


def _cut_first_message(chat: Conversation) -> _Cut:
    (from_bot, text), *rest = chat.messages
    return (lambda n: replace(chat, messages=((from_bot, text[n:]), *rest))), max(0, len(text) - 1)


def _least(enough: Callable[[int], bool], most: int) -> int | None:
    """Bisect for the smallest amount that is enough. The answer has always been tried."""
    if most < 0 or not enough(most):
        return None
    return bisect_left(range(most), True, key=enough)
