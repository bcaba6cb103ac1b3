"""Reads the votes that count for one model, from its side, each with the time that it came."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audition.arena.imported_votes import WINNERS, single_votes
from audition.registry import Registry
from audition.registry.voters import Nameless
from audition.registry.votes import counted

OwnVotes = NDArray[Any]

# `time` is in seconds since 1970. An imported vote has its import's.
OWN_VOTE = np.dtype([("time", "<f8"), ("voter", "<i8"), ("opponent", "<i8"), ("outcome", "u1")])
# Side a's outcome is the winner's place in WINNERS.
WON, LOST, TIED = (WINNERS.index(winner) for winner in ("a", "b", "tie"))

_UNKNOWN = -1


def own_votes(
    registry: Registry, model: str, places: Mapping[str, int], last_vote: int
) -> OwnVotes:
    """Return its imported votes, and those cast here up to a number, against models in `places`."""
    parts = [*_imported(registry, model, places), *_cast(registry, model, places, last_vote)]
    votes = np.concatenate([np.empty(0, OWN_VOTE), *parts])
    left_out = np.isin(votes["voter"], [*registry.voters.voided(), Nameless.FORGOTTEN])
    return np.asarray(votes[~left_out & (votes["opponent"] != _UNKNOWN)])


def _imported(registry: Registry, model: str, places: Mapping[str, int]) -> Iterator[OwnVotes]:
    # The single votes are large, and most models are in no import.
    if not any(model in each.sums.models for each in counted(registry.votes.imports())):
        return
    state = registry.votes.imports_with_votes()
    for each in (each for each in counted(state.imports) if model in each.sums.models):
        votes, own = single_votes(each, state, each.sums.models), each.sums.models.index(model)
        votes = votes[(votes["a"] == own) | (votes["b"] == own)]
        is_a, found = votes["a"] == own, np.zeros(len(votes), OWN_VOTE)
        place = np.array([places.get(name, _UNKNOWN) for name in each.sums.models])
        found["time"], found["voter"] = each.timestamp.timestamp(), votes["voter"]
        found["opponent"] = place[np.where(is_a, votes["b"], votes["a"])]
        found["outcome"] = _outcomes(votes["winner"], is_a)
        yield found


def _cast(
    registry: Registry, model: str, places: Mapping[str, int], last_vote: int
) -> Iterator[OwnVotes]:
    for rows in registry.votes.cast_on(model, last_vote):
        _, times, voters, sides_a, sides_b, winners = zip(*rows, strict=True)
        opponents = (b if a == model else a for a, b in zip(sides_a, sides_b, strict=True))
        is_a, found = np.array([a == model for a in sides_a]), np.zeros(len(rows), OWN_VOTE)
        found["time"], found["voter"] = [time.timestamp() for time in times], voters
        found["opponent"] = [places.get(name, _UNKNOWN) for name in opponents]
        found["outcome"] = _outcomes(np.array(list(map(WINNERS.index, winners))), is_a)
        yield found


def _outcomes(winners: NDArray[Any], is_a: NDArray[np.bool_]) -> NDArray[Any]:
    return np.where(winners == TIED, TIED, np.where((winners == WON) == is_a, WON, LOST))
