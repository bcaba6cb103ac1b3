"""Reads the values of `--vary`, and follows a sweep's deploys to their end."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from audition.base.errors import PermanentError, RefusedError, TransientError, listed
from audition.cli.cancelling import is_cancelled
from audition.cli.changes import parse_change
from audition.cli.interrupting import cancelling
from audition.cli.output import print_problems, say

if TYPE_CHECKING:
    from audition import Client
    from audition.records import Record

_LOOK_SECONDS = 2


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
    """Wait for the deploys, and name each as it ends. Ctrl-C cancels those under way."""
    from audition.cli.progress import showing_progress

    tally = _Tally(client, records)
    say(f"Deploying {listed(each.submission_id for each in records)}.", aside=True)
    with cancelling("the sweep's deploys", partial(_cancel_all, client, records)):
        for record in records:
            with showing_progress(briefly=True) as show_stages:

                def on_update(now: "Record") -> None:
                    show_stages(now)
                    tally.look()

                if record.submission_id not in tally.ended:
                    tally.add(client.wait(record, on_update=on_update))
    return [tally.ended[each.submission_id] for each in records]


class _Tally:
    """The deploys that have ended. They do not end in the order in which they began."""

    def __init__(self, client: "Client", records: Sequence["Record"]) -> None:
        self.ended: dict[str, Record] = {}
        self._client, self._looked_at = client, time.monotonic()
        self._ids = [each.submission_id for each in records]

    def look(self) -> None:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        with suppress(TransientError):  # The wait says when an outage has lasted too long.
            pending = {each.submission_id for each in self._client.list("pending")}
            for name in (n for n in self._ids if n not in pending and n not in self.ended):
                self.add(self._client.show(name))

    def add(self, record: "Record") -> None:
        from audition.submission.differences import settings_in_words

        if record.submission_id in self.ended:
            return
        self.ended[record.submission_id] = record
        count, settings = f"{len(self.ended)} of {len(self._ids)}", record.changed_settings
        said = f"[{count}] {record.submission_id} is {record.status}: {settings_in_words(settings)}"
        say(said.rstrip(": "), aside=True)
        print_problems(record.error.problems if record.error else ())


def _cancel_all(client: "Client", records: Sequence["Record"]) -> PermanentError:
    # From the last, which have not started, and would take the others' turns.
    ended = [client.cancel(record) for record in reversed(records)][::-1]
    names = [each.submission_id for each in ended if is_cancelled(each, "deploy")]
    return PermanentError(
        "cancelled",
        f"Cancelled: {listed(names, len(names)) or 'none'}. The other deploys had ended.",
        "`audition list` shows them all, and `audition redeploy` goes on with one.",
    )
