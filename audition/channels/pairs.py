"""Turns users' retries and edits into preference pairs, and holds some users out."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from audition.arena.influence import capped_weights
from audition.registry.kept_chats import KeptReply

MOST_CONVERSATIONS = 50_000
MIN_PAIRS, MIN_USERS = 40, 5
_HELD_OUT_SHARE, _LEAST_HELD_OUT_USERS, _MOST_HELD_OUT_PAIRS = 0.25, 2, 1000
# After longer than this, the same words are a new conversation, and no answer to a retry.
_RETRY_WITHIN = timedelta(hours=1)


class Preference(BaseModel):
    """A pair, in the fields that a finetune file's data set has, with the user who chose."""

    prompt: dict[str, Any]
    chosen: str
    rejected: str
    voter: int


def preferences_in(replies: Sequence[KeptReply]) -> Iterator[Preference]:
    """Yield the pairs among one user's replies to one conversation, which come oldest first.

    An edit beats the reply that it was made from. A reply that was not retried, edited or voted
    down is kept, and beats those that were retried just before it.
    """
    retried: list[KeptReply] = []
    for reply in replies:
        contests = [(reply.edit, reply.text)] if reply.edit else []
        if "retry" in reply.feedback:
            retried.append(reply)
        else:
            if not {"edit", "down"} & set(reply.feedback):
                recent = (r for r in retried if reply.created_at - r.created_at < _RETRY_WITHIN)
                contests += [(reply.text, each.text) for each in recent]
            retried = []
        for chosen, rejected in dict.fromkeys(contests):
            if chosen and chosen != rejected:
                yield Preference(
                    prompt=reply.request, chosen=chosen, rejected=rejected, voter=reply.voter
                )


def capped(pairs: Iterable[Preference]) -> list[Preference]:
    """Leave each user as many pairs as the voters' cap would let that many votes count for."""
    shuffled = list(pairs)
    random.Random(0).shuffle(shuffled)
    weights = capped_weights([each.voter for each in shuffled]).tolist()
    allowed = defaultdict[int, float](float)
    kept = []
    for pair, weight in zip(shuffled, weights, strict=True):
        allowed[pair.voter] += weight
        if allowed[pair.voter] > 1 - 1e-6:
            allowed[pair.voter] -= 1
            kept.append(pair)
    return kept


def split_by_user(pairs: Sequence[Preference]) -> tuple[list[Preference], list[Preference]]:
    """Return the pairs to train on, and those of the users who are held out.

    A pseudonym is a hash, so the lowest are a random choice, and nearly the same one next time.
    """
    voters = sorted({each.voter for each in pairs})
    held_out = set(voters[: max(_LEAST_HELD_OUT_USERS, round(_HELD_OUT_SHARE * len(voters)))])
    unseen = [each for each in pairs if each.voter in held_out]
    return [each for each in pairs if each.voter not in held_out], unseen[:_MOST_HELD_OUT_PAIRS]
