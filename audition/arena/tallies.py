"""Counts how often each model beat or tied with each other, which is all that a rating needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from audition.arena.elimination import Pattern
from audition.arena.imported_votes import Places

Floats = NDArray[np.float64]

TOTALS = np.dtype(
    [
        # Its votes, before any cap.
        ("wins", "<i8"),
        ("losses", "<i8"),
        ("ties", "<i8"),
        # Its named voters, and its votes that name none: imported ones, and earlier ones from here.
        ("voters", "<i8"),
        ("imported", "<i8"),
        ("earlier", "<i8"),
        # Its rating's variance over what independent votes would give: as `clustering` best
        # estimates it, and as the model's own voters alone put it.
        ("inflation", "<f8"),
        ("own_inflation", "<f8"),
    ]
)


@dataclass(frozen=True)
class Tallies:
    """The weight of the votes between each pair of models that have met."""

    models: Sequence[str]
    sides: Places
    """Each pair's first model, and below that its second, which comes later in `models`."""
    wins: Floats
    losses: Floats
    """The first model's, as `wins` is."""
    ties: Floats
    totals: NDArray[Any]
    """Each model's TOTALS."""

    @classmethod
    def summed(
        cls,
        models: Sequence[str],
        sides: Places,
        tied: NDArray[np.bool_],
        weights: Floats,
        totals: NDArray[Any],
    ) -> "Tallies":
        """Sum results by pair. Unless it is `tied`, the upper of a result's `sides` has won."""
        size, (winner, loser) = max(len(models), 1), sides
        codes = np.minimum(winner, loser) * size + np.maximum(winner, loser)
        met, pair = np.unique(codes, return_inverse=True)
        kind = np.where(tied, 2, winner > loser)
        sums = np.bincount(kind * len(met) + pair, weights, 3 * len(met)).astype(float)
        wins, losses, ties = sums.reshape(3, -1)
        return cls(models, np.array(np.divmod(met, size)), wins, losses, ties, totals)

    @classmethod
    def of_unnamed(cls, models: Sequence[str], wins: Floats, ties: Floats) -> "Tallies":
        """Describe imported votes that name no voter. `wins[i, j]` counts those for i over j."""
        totals = np.zeros(len(models), TOTALS)
        totals["wins"], totals["losses"], totals["ties"] = wins.sum(1), wins.sum(0), ties.sum(1)
        totals["imported"] = totals["wins"] + totals["losses"] + totals["ties"]
        totals["inflation"] = totals["own_inflation"] = 1
        a, b = sides = np.array(np.triu(wins + wins.T + ties).nonzero())
        return cls(models, sides, wins[a, b], wins[b, a], ties[a, b], totals)

    def results(self) -> tuple[Places, NDArray[np.bool_], Floats]:
        """Return the sides, ties and weights from which `summed` makes these tallies."""
        sides = np.hstack([self.sides, self.sides[::-1], self.sides])
        weights = np.concatenate([self.wins, self.losses, self.ties])
        some = np.flatnonzero(weights)
        return sides.take(some, axis=1), some >= 2 * len(self.ties), weights[some]

    @cached_property
    def battles(self) -> Floats:
        """The weight of each pair's votes."""
        return self.wins + self.losses + self.ties

    @cached_property
    def effective_battles(self) -> Floats:
        """The weight of each model's votes."""
        return self.by_model(self.battles, self.battles)

    @property
    def votes(self) -> NDArray[np.int64]:
        """How many votes each model has had, before any cap."""
        return np.asarray(self.totals["wins"] + self.totals["losses"] + self.totals["ties"])

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(len(self.models), self.sides)

    def with_ties(self, ties: Floats) -> "Tallies":
        changed = replace(self, ties=ties)
        vars(changed)["pattern"] = self.pattern  # The pairs are the same, and planning takes time.
        return changed

    def by_model(self, for_first: Floats, for_second: Floats) -> Floats:
        """Sum a figure of each pair's first model, and one of its second."""
        size, (a, b) = len(self.models), self.sides
        return np.asarray(np.bincount(a, for_first, size) + np.bincount(b, for_second, size), float)

    def against(self, place: int) -> Floats:
        """Return one model's wins, losses and ties against every model, as three rows."""
        found, (a, b) = np.zeros((3, len(self.models))), self.sides
        first, second = np.flatnonzero(a == place), np.flatnonzero(b == place)
        found[:, b[first]] = self.wins[first], self.losses[first], self.ties[first]
        found[:, a[second]] = self.losses[second], self.wins[second], self.ties[second]
        return found

    @cached_property
    def groups(self) -> list["Tallies"]:
        """The sets that battles link, largest first. A model with none is left out."""
        size = len(self.models)
        labels = components(size, np.hstack([self.sides, self.sides[::-1]]))
        if size > 1 and not labels.any():
            return [replace(self)]  # Not itself, which only the garbage collector could free.
        members, pairs = _by_label(labels), _by_label(labels[self.sides[0]])
        largest_first = np.argsort(-np.bincount(labels), kind="stable")
        return [self._among(members[n], pairs[n]) for n in largest_first if len(members[n]) > 1]

    def _among(self, members: Places, pairs: Places) -> "Tallies":
        models = [self.models[n] for n in members.tolist()]
        sides = np.searchsorted(members, self.sides.take(pairs, axis=1))
        wins, losses, ties = self.wins[pairs], self.losses[pairs], self.ties[pairs]
        return Tallies(models, sides, wins, losses, ties, self.totals[members])


def components(size: int, links: Places) -> NDArray[np.int32]:
    """Label each model with its strongly connected component. A link leads from its upper side."""
    if links.shape[1] == size * (size - 1):  # As in any small arena that has run a while.
        return np.zeros(size, np.int32)
    graph = sparse.csr_array((np.ones(links.shape[1]), tuple(links)), (size, size))
    return np.asarray(connected_components(graph, connection="strong")[1], np.int32)


def _by_label(labels: NDArray[np.int32]) -> list[Places]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())
