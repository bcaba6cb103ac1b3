"""Closer looks at the ratings: how two models fare against each other, and one model over time."""

from datetime import datetime

from audition.records.data import Data


class HeadToHead(Data):
    """How `model_a` has fared against `model_b`. A capped voter's vote counts for less than 1."""

    model_a: str
    model_b: str
    wins: float
    losses: float
    ties: float
    win_ratio: float | None
    """A tie counts as half a win. None if they have had no battle."""
    expected: float | None
    """The win ratio that their ratings predict. None unless both are rated in the same group."""


class RatingPoint(Data):
    """A model's rating from its votes up to a moment, with its 95% interval."""

    timestamp: datetime
    num_battles: int
    rating: float
    rating_low: float
    rating_high: float
