"""Tells whether Prefect has told this run to stop. It has no public call for that."""

import signal

from prefect._internal.control_listener import get_intent
from prefect.exceptions import TerminationSignal


def end_if_told_to() -> None:
    """Raise Prefect's stop signal again, in a run that was cancelled or whose pod was deleted.

    Importing torch can swallow the signal and leave numpy half loaded. The run would go on, fail,
    and blame a submission that another pod has taken up by then.
    """
    if get_intent() is not None:
        raise TerminationSignal(signal.SIGTERM)
