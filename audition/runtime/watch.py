"""Watches a service, a conversion's pod or a training job while a stage waits for it."""

import re
from collections.abc import Callable

from audition.base.errors import AuditionError, Failure, TransientError
from audition.runtime.protocol import ServiceFault

_MOST_WARNINGS = 30


class Watch:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned_of: set[str] = set()
        self._latest: Failure | None = None

    def look(self, ask: Callable[[], ServiceFault | None]) -> Failure | None:
        """Return the failure once it is final. Each that may yet pass is warned of, once."""
        try:
            fault = ask()
        except TransientError as error:  # What is watched may be well while the cluster is not.
            fault = ServiceFault(error.failure, final=False)
        self._latest = failure = fault.failure if fault else None
        if fault and fault.final:
            return failure
        if failure:
            self._warn_once(failure.message)
        return None

    def cause(self) -> AuditionError | None:
        """Return what was last seen holding it up, to explain a deadline that has passed."""
        return self._latest.exception() if self._latest else None

    def _warn_once(self, message: str) -> None:
        reason = re.sub(r"\d+", "", message)  # A count or a time that moves on is no news.
        if reason not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(reason)
            self._warn(f"Still waiting. {message}")
