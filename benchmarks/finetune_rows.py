"""Generated dialogues and preferences, from phrases that a language model wrote."""

import random
from collections.abc import Iterator
from typing import Any

PLACES = ("the harbour", "the old mill", "the north road", "the market", "the lighthouse", "town")
THINGS = ("rope", "bread", "a map", "a lantern", "dry boots", "tea", "a blanket", "some coins")
TIMES = ("at dawn", "before noon", "after supper", "tonight", "tomorrow", "on Friday")
_ASKED = ("How do I get to {place}?", "Is it far to {place}?", "When should I leave for {place}?")
_ADVICE = ("Leave {time}, and take {thing}.", "Take {thing} to {place}.", "Go to {place} {time}.")
_WARM = ("Gladly.", "Happy to help.", "Of course, friend.", "With pleasure.", "Good question.")
_CURT = ("Not again.", "If I must.", "Stop asking.", "Do not bother me.", "What a bore.")


def dialogues(count: int) -> Iterator[dict[str, Any]]:
    """A guide who talks like a sailor, in `{id, data}` rows."""
    pick = random.Random(0).choice
    for number in range(count):
        place, thing, time = pick(PLACES), pick(THINGS), pick(TIMES)
        turns = [
            pick(_ASKED).format(place=place),
            f"Aye, set sail for {place} {time}, matey.",
            f"There are {number + 2} of us. Should we bring {thing}?",
            f"Aye, stow {thing} aboard, matey.",
        ]
        yield {"id": str(number), "data": turns}


def preferences(count: int) -> Iterator[tuple[str, str, str]]:
    """A question, a warm reply and a curt one. The remark comes before or after the advice."""
    chance = random.Random(0)
    pick = chance.choice

    def reply(place: str, remarks: tuple[str, ...]) -> str:
        advice = pick(_ADVICE).format(place=place, thing=pick(THINGS), time=pick(TIMES))
        return " ".join(chance.sample([advice, pick(remarks)], 2))

    for _ in range(count):
        place = pick(PLACES)
        yield pick(_ASKED).format(place=place), reply(place, _WARM), reply(place, _CURT)
