"""Decides how much of an unfinished reply can be shown, and sends it piece by piece."""

from collections.abc import Iterable, Sequence

from audition.prompting.chat import OnText
from audition.serving.completion import Ending


def settled_text(ending: Ending, ids: Sequence[int]) -> str:
    """Return the start of an unfinished candidate's text that no later token can take away."""
    thinking = ending.thinking
    # A closer with no opener turns all that came before it into a thought.
    closers = [markers.closer for markers in thinking.own if not markers.bridge]
    if ending.inside or (closers and not thinking.is_closed):
        return ""
    written = [id_ for id_ in ids if id_ not in ending.hidden]
    while written and written[-1] in ending.byte_ids:
        written.pop()
    text, _, _ = thinking.found_in(ending.decode(written).rstrip("\ufffd"))
    openers = [markers.opener for markers in thinking.markers]
    text = _before_a_start_of([*ending.stop_words, *openers, *closers], text)
    # Also true of white space alone, which is dropped if a thought follows.
    if thinking.lead.startswith(text.lstrip()):
        return ""
    text = ending.shown(text)
    # The letter stands for what follows: a full stop at the very end may yet end no sentence.
    return ending.to_last_sentence(text + "x")[: len(text)] if ending.trims else text


def _before_a_start_of(words: Iterable[str], text: str) -> str:
    """Cut off the longest end of `text` that could grow into one of the words."""
    end = len(text)
    for word in words:
        at = text.find(word[0], max(0, len(text) - len(word) + 1), end)
        while at >= 0 and not word.startswith(text[at:]):
            at = text.find(word[0], at + 1, end)
        end = end if at < 0 else at
    return text[:end]


class Pieces:
    """Sends each part of one reply once, as soon as it is settled."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text, self._sent = on_text, 0

    def follow(self, said: str, ending: Ending, ids: Sequence[int]) -> None:
        """Send what is new. `said` is the text before a thought, and `ids` follow that thought."""
        if piece := (said + settled_text(ending, ids))[self._sent :]:
            self._sent += len(piece)
            self._on_text(piece)
