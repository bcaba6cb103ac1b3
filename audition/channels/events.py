"""Words each change of a channel as a Prefect event, for operators to attach automations to."""

import uuid
from collections.abc import Callable
from typing import Any

from audition.records.channels import ChannelChange
from audition.registry import Registry


def announce_channel_changes(
    registry: Registry, post: Callable[[list[dict[str, Any]]], object]
) -> None:
    """Give `post` the events that are yet to be sent."""
    registry.channels.announce(lambda rows: post([_event(row) for row in rows]))


def _event(row: Any) -> dict[str, Any]:
    name, change = row.channel, ChannelChange.model_validate(row._asdict()).to_dict()
    return {
        # The same each time, so that Prefect drops one that is sent twice.
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"channel {name} {row.id} {row.timestamp}")),
        "event": f"audition.channel.{row.kind}",
        "occurred": change["timestamp"],
        "resource": {
            "prefect.resource.id": f"audition.channel.{name}",
            "prefect.resource.name": name,
        },
        "payload": {"channel": name, **change},
    }
