"""Counts how often each model beat or tied with each other, which is all that a rating needs."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from audition.registry import Registry
from audition.registry.votes import Outcome, Packed

Floats = NDArray[np.float64]

# The stored form: zlib over rows of (model, opponent, whether they tied, votes). The first two
# index `models`, and the first is the winner if there was one.
_STORED = np.dtype("<u4")


@dataclass(frozen=True)
class Tallies:
    """`wins[i, j]` is how often model i beat model j. `ties` is symmetric."""

    models: Sequence[str]
    wins: Floats
    ties: Floats

    @classmethod
    def of(cls, registry: Registry, about: Collection[str] | None = None) -> "Tallies":
        """Sum all votes. With `about`, leave out the imports that cannot bear on those models."""
        parts = [pack(registry.votes.cast_here()), *registry.votes.imported()]
        return cls.summed(parts if about is None else _linked(parts, set(about)))

    @classmethod
    def summed(cls, parts: Sequence[Packed]) -> "Tallies":
        models = sorted({model for part in parts for model in part.models})
        places = {model: place for place, model in enumerate(models)}
        counts = np.zeros((2, len(models), len(models)))
        for part in parts:
            place = np.array([places[model] for model in part.models], dtype=int)
            model, opponent, tied, votes = unpack(part)
            np.add.at(counts, (tied, place[model], place[opponent]), votes)
        return cls(models, counts[0], counts[1] + counts[1].T)

    @cached_property
    def points(self) -> Floats:
        """The wins, with each tie as half a win for both."""
        return self.wins + self.ties / 2

    @cached_property
    def battles(self) -> Floats:
        return self.points + self.points.T

    def groups(self) -> list["Tallies"]:
        """Split into the sets that battles link, largest first. A model with none is left out."""
        labels = components(self.battles > 0)
        sizes = np.bincount(labels)
        largest_first = np.argsort(-sizes, kind="stable")
        return [self._among(labels == label) for label in largest_first if sizes[label] > 1]

    def _among(self, chosen: NDArray[np.bool_]) -> "Tallies":
        if chosen.all():
            return self
        block = np.ix_(chosen, chosen)
        models = list(compress(self.models, chosen))
        return Tallies(models, self.wins[block], self.ties[block])


def _linked(parts: Sequence[Packed], models: set[str]) -> list[Packed]:
    linked = [part for part in parts if not models.isdisjoint(part.models)]
    reached = models.union(*(part.models for part in linked))
    return linked if reached == models else _linked(parts, reached)


def components(leads_to: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Label each model with its strongly connected component."""
    size = len(leads_to)
    if np.count_nonzero(leads_to) == size * (size - 1):  # As in any arena that has run a while.
        return np.zeros(size, np.int32)
    return np.asarray(connected_components(leads_to, connection="strong")[1], np.int32)


def pack(counts: Mapping[Outcome, int]) -> Packed:
    models = sorted({model for outcome in counts for model in outcome[:2]})
    place = {model: n for n, model in enumerate(models)}
    rows = (
        (place[b], place[a], False, votes)
        if winner == "b"
        else (place[a], place[b], winner == "tie", votes)
        for (a, b, winner), votes in counts.items()
    )
    return pack_rows(models, np.fromiter(rows, (_STORED, 4)))


def pack_rows(models: list[str], rows: NDArray[np.integer]) -> Packed:
    return Packed(models, zlib.compress(rows.astype(_STORED).tobytes(), level=1))


def unpack(part: Packed) -> NDArray[np.uint32]:
    """Return the four columns of the stored form."""
    return np.frombuffer(zlib.decompress(part.tallies), _STORED).reshape(-1, 4).T
