"""Lists the voters, voids and restores one, and forgets a user."""

from typing import Literal

import numpy as np

from audition.arena import sums
from audition.arena.counted_votes import AllVotes
from audition.arena.imported_votes import owned, pack_owned
from audition.arena.influence import Influence
from audition.base.errors import RefusedError
from audition.records.arena import Voter, VoterChange
from audition.registry import Registry
from audition.registry.voters import FIRST_PSEUDONYM, NO_KEY, Nameless, parsed, shown
from audition.registry.votes import ImportState


def voters(registry: Registry) -> list[Voter]:
    everything = AllVotes.of(registry)
    counted, voided = everything.counted(), set(everything.voided)
    found, counts = np.unique(everything.stored.votes["voter"], return_counts=True)
    places = np.searchsorted(found, counted.votes["voter"])
    weights = np.bincount(places, Influence.of(counted).weights, len(found)).round(2)
    rows = zip(found.tolist(), counts.tolist(), weights.tolist(), strict=True)
    return [
        Voter(voter=shown(voter), votes=votes, weight=weight, voided=voter in voided)
        for voter, votes, weight in sorted(rows, key=lambda row: -row[1])
        if voter >= FIRST_PSEUDONYM
    ]


def set_voided(registry: Registry, voter: str, *, voided: bool) -> VoterChange:
    """Void or restore a voter, given by pseudonym, or by an id that only one voter has."""
    cast_by = AllVotes.of(registry).stored.votes["voter"]
    names = _key_names(registry, voter)
    meant = _pseudonyms(registry, voter, names)
    theirs = cast_by[np.isin(cast_by, meant)]
    replies = registry.channel_replies.counts_of(meant)
    found = sorted({*theirs.tolist(), *replies})
    if not found:
        raise RefusedError(
            "voter_not_found",
            f"No vote or channel's chat here is from the voter {voter!r:.80}.",
            "Give the user's id, or a pseudonym from `audition votes voters`.",
        )
    if len(found) > 1:
        under = dict(zip(meant, names, strict=False))
        choices = (f"{shown(each)} ({under.get(each) or 'no key'})" for each in found)
        raise RefusedError(
            "ambiguous_voter",
            f"{len(found)} voters have the id {voter!r:.80}, under different keys.",
            f"Name one of them: {', '.join(choices)}.",
        )
    registry.voters.set_voided(found, voided=voided)
    sums.renew(registry)
    action: Literal["void", "restore"] = "void" if voided else "restore"
    return VoterChange(action=action, votes=len(theirs), replies=sum(replies.values()))


def void_guests(registry: Registry, invite_id: str) -> None:
    pseudonym = registry.voters.pseudonyms()
    guests = [pseudonym(name, name) for name in registry.invites.guest_names(invite_id)]
    if guests:
        registry.voters.set_voided(guests, voided=True)
        sums.renew(registry)


def forget(registry: Registry, user_id: str, key_name: str | None) -> VoterChange:
    names = _key_names(registry, key_name or user_id)
    if key_name is not None:
        if key_name not in names:
            raise RefusedError(
                "key_not_found",
                f"No key has had the name {key_name!r:.80}.",
                "`audition keys list` shows the names.",
            )
        names = [key_name]
    meant = _pseudonyms(registry, user_id, names)
    replies = sum(registry.channel_replies.counts_of(meant).values())
    while True:  # Once, unless the imports change meanwhile.
        state = registry.votes.imports_with_votes()
        imported, rewritten = _blanked(state, meant)
        deleted = registry.voters.forget(meant, rewritten, edition=state.edition)
        if deleted:
            break
    sums.renew(registry)
    votes, battles = deleted
    return VoterChange(action="forget", votes=imported + votes, battles=battles, replies=replies)


def _key_names(registry: Registry, guest: str) -> list[str]:
    return sorted({NO_KEY, *registry.voters.key_names(guest)})


def _pseudonyms(registry: Registry, text: str, key_names: list[str]) -> list[int]:
    """Return the voters that the text may mean, as a pseudonym or as a user's id."""
    pseudonym, itself = registry.voters.pseudonyms(), parsed(text)
    return [pseudonym(name, text) for name in key_names] + ([itself] if itself else [])


def _blanked(state: ImportState, meant: list[int]) -> tuple[int, dict[int, bytes]]:
    """Count these voters' imported votes, and return those imports' votes without the voters."""
    count, rewritten = 0, {}
    for stored in (each for each in state.imports if each.id in state.packed):
        votes = owned(stored, state.packed[stored.id], stored.sums.models)
        theirs = np.isin(votes["voter"], meant)
        if theirs.any():
            votes["voter"][theirs], votes["style"][theirs] = Nameless.FORGOTTEN, 0
            count += int(theirs.sum())
            _, rewritten[stored.id] = pack_owned(votes, stored.sums.models)
    return count, rewritten
