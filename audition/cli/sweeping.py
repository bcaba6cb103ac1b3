"""Reads the values of `--vary`, and follows a sweep's deploys to their end."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from audition.base.errors import PermanentError, RefusedError, listed
from audition.cli.cancelling import is_cancelled
from audition.cli.changes import parse_change
from audition.cli.interrupting import cancelling
from audition.cli.output import print_problems, say

if TYPE_CHECKING:
    from audition import Client
    from audition.records import Record


def parse_vary(options: Sequence[str]) -> dict[str, list[Any]]:
    """Read each `FIELD=V1,V2`. Values that hold commas are written as JSON."""
    vary: dict[str, list[Any]] = {}
    for option in options:
        field, equals, text = option.partition("=")
        if not (equals and field.strip() and text.strip()):
            raise RefusedError(
                "usage", f"--vary {option!r:.100} gives no values.", "Write --vary FIELD=V1,V2."
            )
        vary.setdefault(field.strip(), []).extend(_values(field, text.strip()))
    return vary


def _values(field: str, text: str) -> list[Any]:
    if not text.startswith(("[", "{", '"')):
        return [parse_change(f"{field}={value.strip()}")[1] for value in text.split(",")]
    with suppress(ValueError, RecursionError):
        return list(json.loads(f"[{text}]"))
    raise RefusedError(
        "usage",
        f"--vary {field} starts as JSON, and is not a row of JSON values.",
        """Write them with commas between, as in --vary 'stopping_words=["\\n"],["User:"]'.""",
    )


def follow_all(client: "Client", records: Sequence["Record"]) -> list["Record"]:
    """Wait for each deploy, and say how far the sweep has got. Ctrl-C cancels those under way."""
    from audition.cli.progress import showing_progress
    from audition.submission.differences import settings_in_words

    settled = []
    with cancelling("the sweep's deploys", partial(_cancel_all, client, records)):
        for number, started in enumerate(records, 1):
            settings = settings_in_words(started.changed_settings)
            say(f"[{number} of {len(records)}] {started.submission_id} {settings}", aside=True)
            with showing_progress(briefly=True) as on_update:
                settled.append(record := client.wait(started, on_update=on_update))
            say(f"  {record.status}", aside=True)
            print_problems(record.error.problems if record.error else ())
    return settled


def _cancel_all(client: "Client", records: Sequence["Record"]) -> PermanentError:
    # From the last, which have not started, and would take the others' turns.
    ended = [client.cancel(record) for record in reversed(records)][::-1]
    names = [each.submission_id for each in ended if is_cancelled(each, "deploy")]
    return PermanentError(
        "cancelled",
        f"Cancelled: {listed(names, len(names)) or 'none'}. The other deploys had ended.",
        "`audition list` shows them all, and `audition redeploy` goes on with one.",
    )
