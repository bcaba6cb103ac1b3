"""Limits how long a dry run at the gateway waits for the Hub."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from audition.base.errors import AuditionError, TransientError, listed

HUB_SECONDS = 10


class HubDeadline:
    """Gives the Hub `HUB_SECONDS` for all questions, and notes the models that it leaves open.

    A gateway may lack the flows' way to the Hub, or a token in their environment. So only a yes
    from the Hub tells what a run would do.
    """

    def __init__(self) -> None:
        self._seconds_left, self._unconfirmed = float(HUB_SECONDS), list[str]()

    def ask(self, submission_id: str, question: Callable[[], object]) -> None:
        try:
            self._wait_for(question)
        except AuditionError:
            self._unconfirmed.append(submission_id)
            raise

    def notes(self) -> list[str]:
        if not self._unconfirmed:
            return []
        return [
            f"The gateway could not confirm that the Hub still has {listed(self._unconfirmed)}. "
            "The run asks for itself, and may tear down what is shown here as kept."
        ]

    def _wait_for(self, question: Callable[[], object]) -> None:
        answer, began = Future[object](), time.monotonic()

        def run() -> None:
            try:
                answer.set_result(question())
            except Exception as error:
                answer.set_exception(error)

        if self._seconds_left > 0:
            # Not a pool's thread, which the gateway would wait for when it stops.
            threading.Thread(target=run, daemon=True).start()
            wait([answer], self._seconds_left)
            self._seconds_left -= time.monotonic() - began
        if not answer.done():
            raise TransientError(
                "hub_unavailable", f"The Hub did not answer in {HUB_SECONDS} s.", "Try again."
            )
        answer.result()
