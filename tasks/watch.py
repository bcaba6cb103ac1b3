"""Keeps an eye on a service, a conversion's pod or a training job while a stage waits for it."""

from collections.abc import Callable

from audition.base.errors import AuditionError, Failure, TransientError
from audition.runtime import ServiceFault


class Watch:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._said: set[str] = set()
        self._latest: Failure | None = None

    def look(self, ask: Callable[[], ServiceFault | None]) -> Failure | None:
        """The failure, once it is final. One that may yet pass goes into the log, once."""
        try:
            trouble = ask()
        except (
            TransientError
        ) as error:  # What is watched may be well while the cluster's API is not.
            trouble = ServiceFault(error.failure, final=False)
        self._latest = failure = trouble.failure if trouble else None
        if trouble and trouble.final:
            return failure
        if failure and failure.code not in self._said:
            self._said.add(failure.code)
            self._warn(f"Still waiting. {failure.message}")
        return None

    def cause(self) -> AuditionError | None:
        """When a deadline passes: what was holding it up."""
        return self._latest.exception() if self._latest else None
