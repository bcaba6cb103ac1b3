"""Reads the votes that count, imported or cast here, as one array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from audition.arena.imported_votes import (
    VOTE,
    WINNERS,
    Places,
    VoteArray,
    places_in,
    renumbered,
    single_votes,
)
from audition.arena.tallies import Floats
from audition.base.errors import PlatformError
from audition.registry import Registry
from audition.registry.voters import Nameless
from audition.registry.votes import counted

# A vote numbers its models in 16 bits.
MAX_RATED = 65_536


@dataclass(frozen=True)
class VoteSet:
    """Votes whose sides index `models`."""

    models: list[str]
    votes: VoteArray

    @cached_property
    def sides(self) -> Places:
        """Side a's model of each vote, and below that side b's."""
        return np.stack([self.votes["a"], self.votes["b"]]).astype(np.int64)

    @cached_property
    def scores(self) -> Floats:
        """Side a's points in each vote."""
        points = {"a": 1, "b": 0, "tie": 0.5}
        return np.array([points[winner] for winner in WINNERS]).take(self.votes["winner"])

    def without(self, voters: Iterable[int]) -> "VoteSet":
        """Leave out the votes of these voters, and of forgotten ones."""
        left_out = np.isin(self.votes["voter"], [*voters, Nameless.FORGOTTEN])
        return VoteSet(self.models, self.votes[~left_out]) if left_out.any() else self


@dataclass(frozen=True)
class AllVotes:
    stored: VoteSet
    """Voided voters' votes are among them."""
    voided: list[int]
    edition: int
    last_vote: int

    @classmethod
    def of(cls, registry: Registry) -> "AllVotes":
        state = registry.votes.imports_with_votes()
        here = cast_here(registry)
        imports = counted(state.imports)
        models = sorted({*here.models, *(model for each in imports for model in each.sums.models)})
        _refuse_too_many(len(models))
        parts = [single_votes(each, state, models) for each in imports]
        parts.append(renumbered(here.votes, places_in(models, here.models)))
        last_vote = int(here.votes["serial"].max(initial=0))
        stored = VoteSet(models, np.concatenate(parts)).without(())
        return cls(stored, registry.voters.voided(), state.edition, last_vote)

    def counted(self) -> VoteSet:
        return self.stored.without(self.voided)


def cast_here(registry: Registry, after: int = 0) -> VoteSet:
    """Read the votes that were cast here after a number. Each one's `serial` is its number."""
    places: dict[str, int] = {}
    pages = [_as_array(rows, places) for rows in registry.votes.to_sum(after)]
    return VoteSet(list(places), np.concatenate([np.empty(0, VOTE), *pages]))


def _refuse_too_many(models: int) -> None:
    if models > MAX_RATED:
        raise PlatformError(
            "too_many_rated",
            f"The votes name more than {MAX_RATED:,} models, which is the most that can be rated.",
            "Take an import back with `audition votes unimport`, or start a new installation.",
        )


def _as_array(rows: Sequence[sa.Row[Any]], places: dict[str, int]) -> VoteArray:
    def placed(models: Sequence[str]) -> list[int]:
        for model in dict.fromkeys(models):
            places.setdefault(model, len(places))
        _refuse_too_many(len(places))
        return list(map(places.__getitem__, models))

    numbers, voters, sides_a, sides_b, winners, styles = zip(*rows, strict=True)
    votes = np.zeros(len(rows), VOTE)
    votes["serial"], votes["voter"] = numbers, voters
    votes["a"], votes["b"] = placed(sides_a), placed(sides_b)
    votes["winner"] = list(map(WINNERS.index, winners))
    votes["style"] = np.frombuffer(b"".join(styles), "<u2").reshape(-1, 2, 4)
    return votes
