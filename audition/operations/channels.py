"""The verbs that make, show and change channels. They are an admin's."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from audition.base.errors import PlatformError, RefusedError, TransientError
from audition.base.naming import MAX_CHANNEL_LENGTH, checked_name
from audition.channels.events import announce_channel_changes
from audition.channels.lineups import MAX_MEMBERS, before_last_change, checked_members
from audition.inputs.fields import Text
from audition.operations.chatting import wake_if_parked
from audition.operations.context import Context
from audition.records import Status
from audition.records.channels import Channel, Lineup
from audition.registry.channels import NewLineup, StoredChannel, channel_not_found

_EVENT_SECONDS = 2


def set_channel(
    context: Context,
    name: str,
    members: Annotated[
        dict[Text, Annotated[float, Field(strict=True)]],
        Field(description=f"A weight for each of 1 to {MAX_MEMBERS} deployed submissions' ids."),
    ],
    fallback: Annotated[Text | None, Field(description="Asked if no member answers.")] = None,
    sticky: Annotated[bool, Field(description="Each user keeps one member.")] = False,
    auto_promote: Annotated[
        bool, Field(description="Promote a proven challenger, and roll back a failing champion.")
    ] = False,
    keep_chats: Annotated[bool, Field(description="Store chats for `improve`.")] = False,
) -> Channel:
    """Create a channel, or replace all of its settings. What is left out is switched off."""
    checked_name(name, "a channel", MAX_CHANNEL_LENGTH)
    lineup = Lineup(
        members=checked_members(members, fallback),
        fallback=fallback or None,
        sticky=sticky,
        auto_promote=auto_promote,
        keep_chats=keep_chats,
    )
    context.record(lineup.champion)  # Refuses in a home that has no registry yet.
    if old := context.registry.channels.find(name):
        _wake_before_changing(context, old, lineup)
    change = NewLineup(lineup, "set", "on request")
    context.registry.channels.change(name, change, actor=context.actor.name)
    announce(context)
    return _shown(context, stored_channel(context, name))


def show_channel(context: Context, name: str) -> Channel:
    """Get a channel, with each model's share, errors, latency and feedback."""
    from audition.channels.traffic import MOST_ATTEMPTS, traffic  # It imports scipy, which is slow.

    channel, registry = _shown(context, stored_channel(context, name)), context.registry
    attempts = registry.channel_replies.latest(name, MOST_ATTEMPTS)
    figures = traffic(channel, attempts, set(registry.voters.voided()))
    return channel.model_copy(update={"traffic": figures})


def list_channels(context: Context) -> list[Channel]:
    """List the channels by name."""
    found = context.registry.channels.all() if context.has_registry() else []
    return [_shown(context, each) for each in found]


def rollback_channel(context: Context, name: str) -> Channel:
    """Undo a channel's last change, even if that was a rollback."""
    channels, is_made = context.registry.channels, False
    while not is_made:  # Once, unless the channel changes meanwhile.
        seen = stored_channel(context, name)
        lineup = before_last_change(
            channels.history(seen), lambda each: context.record(each).status == Status.DEPLOYED
        )
        if not lineup:
            raise RefusedError(
                "wrong_status",
                f"The channel {name} has no earlier lineup to go back to.",
                f"Use `audition channel set`. `audition channel show {name}` has its history, and "
                "a fallback that has been stopped since counts again once it is redeployed.",
            )
        _wake_before_changing(context, seen, lineup)
        change = NewLineup(lineup, "rolled_back", "on request")
        is_made = channels.change(name, change, actor=context.actor.name, seen=seen)
    announce(context)
    return _shown(context, stored_channel(context, name))


def delete_channel(context: Context, name: str) -> Channel:
    """Delete a channel, with its feedback and the chats that it kept. Its models stay deployed."""
    was = _shown(context, stored_channel(context, name))
    context.registry.channels.delete(name, actor=context.actor.name)
    announce(context)
    return was


def stored_channel(context: Context, name: str) -> StoredChannel:
    if not context.has_registry():
        raise channel_not_found(name)
    return context.registry.channels.get(name)


def announce(context: Context) -> None:
    """Send the channels' events. If Prefect is away, a later flow run sends them."""
    with suppress(TransientError):
        if api := context.stack.api():
            announce_channel_changes(
                context.registry, lambda events: api.call("POST", "/events", events, _EVENT_SECONDS)
            )


def _wake_before_changing(context: Context, old: StoredChannel, new: Lineup) -> None:
    """Raise `waking` while the change would leave a working channel with only parked models."""

    def is_asleep(lineup: Lineup) -> bool:
        return all(context.record(each).is_asleep for each in lineup.submission_ids)

    if is_asleep(new) and not is_asleep(old.lineup):
        try:
            wake_if_parked(context, context.record(new.champion))
        except PlatformError as error:
            if error.code != "no_slot":  # That one can only have an old member's slot.
                raise
        except TransientError as error:
            message = f"{error.message} Until it answers, the channel {old.name} stays as it is."
            raise TransientError(error.code, message, error.fix) from None


def _shown(context: Context, channel: StoredChannel) -> Channel:
    history = context.registry.channels.history(channel)
    return Channel(**channel.lineup, name=channel.name, history=history)
