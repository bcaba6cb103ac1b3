"""Caps each voter's influence on each model, by giving a busy voter's votes less weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from audition.arena.counted_votes import VoteSet
from audition.arena.imported_votes import VOTE, WINNERS, Places
from audition.arena.tallies import TOTALS, Floats, Tallies
from audition.registry.voters import FIRST_PSEUDONYM, Nameless

MIN_CAP = 30
CAP_SHARE = 0.02
MEDIAN_MULTIPLE = 1.5

# With fewer named voters than this, one of them is the median, and would set their own cap.
_FOR_A_MEDIAN = 3


@dataclass(frozen=True)
class Influence:
    """Votes, grouped into *cells*: all of one voter's votes on one model.

    Each vote is in two cells. A model's unnamed votes are cells too, which no cap applies to.
    """

    votes: VoteSet
    cells: Places
    """Side a's cell of each vote, and below that side b's."""
    model: Places
    named: NDArray[np.bool_]
    counts: Places
    """With `model` and `named`, one for each cell."""

    @classmethod
    def of(cls, votes: VoteSet) -> "Influence":
        size = max(len(votes.models), 1)
        voters, voter = np.unique(votes.votes["voter"], return_inverse=True)
        codes = (voter * size + votes.sides).ravel()
        found, cells, counts = np.unique(codes, return_inverse=True, return_counts=True)
        named = voters[found // size] >= FIRST_PSEUDONYM
        return cls(votes, cells.reshape(2, -1), found % size, named, counts)

    @cached_property
    def voters(self) -> Places:
        """How many named voters each model has had."""
        return np.bincount(self.model[self.named], minlength=len(self.votes.models))

    @cached_property
    def weights(self) -> Floats:
        return self.weights_under(self.caps())

    def caps(self) -> Floats:
        """Return the most that one voter's votes on each model may weigh."""
        unnamed = self.by_model(self.counts * ~self.named)
        is_typical = (self.voters >= _FOR_A_MEDIAN) | (unnamed == 0)
        floors = np.maximum(MIN_CAP, MEDIAN_MULTIPLE * self._median_counts() * is_typical)
        # The share is of the capped votes, or a voter could raise their own cap by voting.
        totals = self.by_model(self.counts)
        busy = self.named & (self.counts > floors[self.model])
        model, counts = self.model[busy], self.counts[busy]
        caps = np.maximum(floors, CAP_SHARE * totals)
        while True:
            excess = np.bincount(model, (counts - caps[model]).clip(0), len(caps))
            last, caps = caps, np.maximum(floors, CAP_SHARE * (totals - excess))
            if np.allclose(last, caps, rtol=1e-6):
                return np.asarray(caps)

    def weights_under(self, caps: Floats) -> Floats:
        """Return each vote's weight, which keeps its voter within the cap on both models."""
        of_cell = np.where(self.named, np.minimum(caps[self.model] / self.counts, 1), 1)
        return np.asarray(np.minimum(*of_cell[self.cells]))

    def tallies(self, weights: Floats) -> Tallies:
        """Sum the votes, with no inflation yet."""
        size, (a, b) = len(self.votes.models), self.votes.sides
        b_won, tied = (self.votes.votes["winner"] == WINNERS.index(w) for w in ("b", "tie"))
        winner, loser = np.where(b_won, b, a), np.where(b_won, a, b)
        voter = self.votes.votes["voter"]
        totals = np.ones(size, TOTALS)
        totals["voters"] = self.voters
        for name, models in {
            "wins": winner[~tied],
            "losses": loser[~tied],
            "ties": self.votes.sides[:, tied],
            "imported": self.votes.sides[:, voter == Nameless.IMPORTED],
            "earlier": self.votes.sides[:, voter == Nameless.EARLIER],
        }.items():
            totals[name] = np.bincount(models.ravel(), minlength=size)
        return Tallies.summed(self.votes.models, np.stack([winner, loser]), tied, weights, totals)

    def by_cell(self, for_a: Floats, for_b: Floats) -> Floats:
        """Sum a figure of each vote's side a, and one of its side b."""
        figures = np.concatenate([for_a, for_b])
        return np.bincount(self.cells.ravel(), figures, len(self.counts)).astype(float)

    def by_model(self, of_cells: Floats | Places) -> Floats:
        return np.bincount(self.model, of_cells, len(self.votes.models)).astype(float)

    def _median_counts(self) -> Places:
        """Return the count of each model's median named voter: the lower, if there are two."""
        # One sort orders the cells by model, and then by count.
        ranked = np.sort(self.model[self.named] << 32 | self.counts[self.named]) & 0xFFFFFFFF
        middles = self.voters.cumsum() - self.voters + (self.voters - 1) // 2
        return np.asarray(np.append(ranked, 0)[middles] * (self.voters > 0))


def capped_weights(voters: Sequence[int]) -> Floats:
    """Weigh things that these voters said of one model, as that many votes on it would be."""
    votes = np.zeros(len(voters), VOTE)
    votes["b"], votes["voter"] = 1, voters
    return Influence.of(VoteSet(["it", "another"], votes)).weights
