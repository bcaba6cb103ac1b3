"""Tells from their names which of a reward model's labels is the good one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# This key marks the stored config of a reward model that reads a reply without its end of turn.
OPEN_TURN = "verdict_before_end_of_turn"

_GOOD = """
    positive pos good better best chosen preferred prefer accept accepted acceptable approved safe
    harmless helpful relevant like liked upvote up win winner correct clean sfw benign appropriate
    engaging yes true
"""
_BAD = """
    negative neg bad worse worst rejected reject dispreferred unsafe harmful toxic toxicity hate
    hateful offensive abusive nsfw spam irrelevant dislike disliked downvote down lose loser wrong
    incorrect inappropriate boring false
"""
_WORTH = dict.fromkeys(_GOOD.split(), 1) | dict.fromkeys(_BAD.split(), -1)
_NEGATION = re.compile(r"^(not|non|no|un)(?=.)")


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Labels":
        """Read the labels from a config's `id2label`, or `label2id` if only that names them."""
        named = {int(n): str(name) for n, name in (config.get("id2label") or {}).items()}
        count = config.get("num_labels") or len(named) or 2
        if all(name == f"LABEL_{n}" for n, name in named.items()):
            named = {int(n): str(name) for name, n in (config.get("label2id") or {}).items()}
        return cls(tuple(named.get(n, f"LABEL_{n}") for n in range(count)))

    @property
    def weights(self) -> tuple[int, ...]:
        """The factor of each label's logit in the score."""
        worth = [_worth(name) for name in self.names]
        if len(worth) == 1:
            return (worth[0] or 1,)
        return (1, -1) if worth[0] > worth[1] else (-1, 1)

    def note(self, repo: str) -> str | None:
        """Explain how the score is read, unless it is simply the one logit."""
        shown = [f"{name!r:.60}" for name in self.names]
        if len(shown) == 1:
            is_bad = self.weights == (-1,)
            return f"{repo} scores {shown[0]}, so its lowest logit wins." if is_bad else None
        good, bad = shown if self.weights[0] == 1 else shown[::-1]
        if _worth(self.names[0]) != _worth(self.names[1]):
            return f"The score of {repo} is the logit of {good} less that of {bad}."
        return (
            f"The labels of {repo} do not say which is good, so the second is taken: the score is "
            f"the logit of {good} less that of {bad}. If that is wrong, name them `good` and `bad` "
            "in id2label in its config.json."
        )


def _worth(label: str) -> int:
    """Return 1 for a good label, -1 for a bad one, and 0 if its name does not tell."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower())
    if words == ["no"]:
        return -1
    sign = -1 if {"not", "non", "no"} & set(words) else 1
    for word in words:
        worth = _WORTH.get(word) or -_WORTH.get(_NEGATION.sub("", word), 0)
        if worth:
            return sign * worth
    return 0
