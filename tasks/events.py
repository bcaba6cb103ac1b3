"""Sends a Prefect event for each change of a status or a channel, to attach automations to."""

import uuid
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.events import Event

from audition.base.errors import TransientError
from audition.channels.events import announce_channel_changes
from audition.records import Status
from audition.registry.announcements import announce
from audition.tasks.stage import registry


def announce_changes() -> None:
    """Send the events that are due. Any that cannot be sent now are sent by a later run."""
    with suppress(TransientError, httpx.HTTPError):
        announce(registry().database, lambda changes: _post(list(map(_event, changes))))
        announce_channel_changes(registry(), _post)


def _post(events: list[dict[str, Any]]) -> None:
    # Not `emit_event`, which hands them to a thread and does not say whether they arrived.
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=events)


def _event(change: Any) -> dict[str, Any]:
    name, error = change.submission_id, change.error or {}
    is_its_error = change.status == Status.FAILED and error.get("code") == change.reason
    return Event.model_validate(
        {
            # The same each time, so that Prefect drops one that is sent twice.
            "id": uuid.uuid5(uuid.NAMESPACE_URL, f"{name} {change.id} {change.timestamp}"),
            "event": f"audition.submission.{change.status}",
            "occurred": change.timestamp,
            "resource": {
                "prefect.resource.id": f"audition.submission.{name}",
                "prefect.resource.name": name,
                "audition.developer": change.developer_uid,
            },
            "payload": {
                "submission_id": name,
                "developer_uid": change.developer_uid,
                "status": change.status,
                "actor": change.actor,
                "reason": change.reason,
                "error": error if is_its_error else None,
            },
        }
    ).model_dump(mode="json")
