"""Chooses who answers a channel's request, and who is next if that one does not."""

import hashlib
import math
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from audition.base.errors import AuditionError, RefusedError, TransientError, listed
from audition.prompting.chat import ChatRequest
from audition.records import Record, Status
from audition.records.channels import Lineup
from audition.registry import Registry
from audition.registry.channel_replies import Attempt
from audition.registry.tables import now

_BUSY = {"overloaded", "rate_limited"}
# These say nothing against the model, so they never lead to a rollback.
_EXCUSED = {*_BUSY, "waking"}


@dataclass(frozen=True)
class Routing:
    """A channel as it was last read, with the records of those that answer for it."""

    lineup: Lineup
    records: Mapping[str, Record]
    aliases: Mapping[str, str]
    """The public name of each submission from a private repo."""


def read_routings(registry: Registry) -> dict[str, Routing]:
    lineups = {each.name: each.lineup for each in registry.channels.all()}
    records = registry.records.among({n for each in lineups.values() for n in each.submission_ids})
    aliases = registry.records.aliases(unless_of=None)
    return {name: Routing(lineup, records, aliases) for name, lineup in lineups.items()}


def order_of_asking(lineup: Lineup, salt: str) -> list[str]:
    """Draw the members by weight, one after another, and put the fallback last.

    This is rendezvous hashing. The same salt gets the same order in every process, and a change of
    one member moves only those who go to it or come from it.
    """

    def wait(member: str, weight: float) -> float:
        digest = hashlib.blake2b(ascii((salt, member)).encode(), digest_size=6).digest()
        return -math.log((int.from_bytes(digest) + 0.5) / 2**48) / weight

    drawn = sorted(lineup.members, key=lambda each: wait(each.submission_id, each.weight))
    return [*(each.submission_id for each in drawn), *filter(None, [lineup.fallback])]


def new_reply_id() -> str:
    return f"reply-{int(time.time()):08x}{secrets.token_hex(12)}"


def age_of(reply_id: str) -> float:
    """Return the seconds since a reply was asked for, or infinity for what is no reply's id."""
    with suppress(ValueError):
        return abs(time.time() - int(reply_id.removeprefix("reply-")[:8], 16))
    return math.inf


class Failover:
    """One request's way through a channel. No model is asked twice."""

    def __init__(self, channel: str, key_id: str, key_name: str, user_id: str | None) -> None:
        self.channel, self.reply_id = channel, new_reply_id()
        self._user = user_id and ascii((channel, key_name, user_id))
        self._attempt = partial(
            Attempt, channel=channel, began=now(), key_id=key_id, user_id=user_id or ""
        )
        self._asked: dict[str, float] = {}
        self._errors: dict[str, str] = {}
        self._refusal: RefusedError | None = None

    def next_member(self, routing: Routing) -> Record | None:
        """Return the next one that is running. One that seems to have hung is asked last."""
        lineup = routing.lineup
        order = order_of_asking(lineup, (lineup.sticky and self._user) or self.reply_id)
        records = [routing.records[name] for name in order if name not in self._asked]
        for record in records:
            if not (obstacle := obstacle_of(record)):
                return record
            self._errors[record.submission_id] = obstacle
        return next((each for each in records if each.endpoint and not each.is_asleep), None)

    def has_another(self, routing: Routing) -> bool:
        """Whether one that has not been asked is running."""
        unasked = (name for name in routing.lineup.submission_ids if name not in self._asked)
        return any(obstacle_of(routing.records[name]) is None for name in unasked)

    @contextmanager
    def asking(self, record: Record) -> Iterator[None]:
        """Take note of the member's error, and swallow it."""
        name = record.submission_id
        self._asked[name] = time.monotonic()
        self._errors.pop(name, None)
        try:
            yield
        except RefusedError as error:  # Another may take it, such as one with a longer context.
            self._refusal = self._refusal or error
        except AuditionError as error:
            self._errors[name] = error.code

    def answered(self, member: str, request: ChatRequest | None, text: str) -> list[Attempt]:
        """Return what to store of a whole reply, and of the failures before it."""
        seconds = time.monotonic() - self._asked[member]
        reply = self._attempt(
            id=self.reply_id,
            submission_id=member,
            seconds=seconds,
            request=request,
            text=text.strip(),
        )
        return [reply, *self.failures(is_answered=True)]

    def cut_short(self, member: str) -> list[Attempt]:
        """Return what to store of a reply that its user has seen only the start of."""
        return [self._attempt(id=self.reply_id, submission_id=member), *self.failures()]

    def failures(self, *, is_answered: bool = False) -> list[Attempt]:
        """A failure is a member's own fault only if another could answer the same request."""
        return [
            self._attempt(
                id=new_reply_id(),
                submission_id=name,
                error=code,
                is_fault=is_answered and code not in _EXCUSED,
            )
            for name, code in self._errors.items()
        ]

    def error(self) -> AuditionError:
        """Say why nobody answered. It names no model, since one may be private."""
        codes, again = set(self._errors.values()), "Try again shortly."
        if self._refusal and not codes:
            return self._refusal
        if codes & _BUSY:
            return TransientError("overloaded", f"The channel {self.channel} is too busy.", again)
        if "waking" in codes:
            return TransientError("waking", f"The models of {self.channel} are loading.", again)
        return TransientError(
            "channel_unavailable",
            f"No model of the channel {self.channel} answered ({listed(sorted(codes))}).",
            "Try again shortly. If it lasts, the operator's `audition status` says why.",
        )


def obstacle_of(record: Record) -> str | None:
    """Return the code of what keeps a member from answering, as far as the registry knows."""
    if record.is_asleep or record.status == Status.PENDING:
        return "waking"
    if not record.endpoint or (record.service and record.service.state == "unhealthy"):
        return "service_unreachable"
    return None
