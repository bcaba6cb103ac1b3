"""Rolls back a champion that fails too many of the requests that others then answer."""

from datetime import timedelta

from audition.channels.lineups import with_champion
from audition.records import Status
from audition.records.channels import Faults
from audition.registry import Registry
from audition.registry.channels import NewLineup, StoredChannel
from audition.registry.tables import now

WINDOW = timedelta(minutes=10)
MAX_FAILED_SHARE = 0.2
MIN_FAILED = 20
# One restart must not cost a champion its place, however busy the channel is meanwhile.
MIN_SECONDS = 60


def fails_too_many(faults: Faults) -> bool:
    has_lasted = faults.failed >= MIN_FAILED and faults.seconds >= MIN_SECONDS
    return has_lasted and faults.failed > MAX_FAILED_SHARE * faults.requests


def roll_back_if_failing(registry: Registry, channel: StoredChannel, actor: str) -> bool:
    """Put the fallback in the place of a failing champion. Returns whether it did."""
    lineup = channel.lineup
    if not (lineup.auto_promote and lineup.fallback):
        return False
    since = max(channel.changed_at, now() - WINDOW)
    faults = registry.channel_replies.faults(channel.name, lineup.champion, since)
    if not fails_too_many(faults):
        return False
    if registry.records.get(lineup.fallback).status != Status.DEPLOYED:
        return False
    reason = f"{faults.champion} failed {faults.failed:,} of its last {faults.requests:,} requests"
    change = NewLineup(with_champion(lineup, lineup.fallback, None), "rolled_back", reason, faults)
    return registry.channels.change(channel.name, change, actor=actor, seen=channel)
