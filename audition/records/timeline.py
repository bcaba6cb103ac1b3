"""The runs that a submission has had, and where their time went."""

from datetime import datetime

from audition.records.data import Data
from audition.records.submission import Stage


class RunTimeline(Data):
    """One run of a submission, with its stages."""

    title: str
    """Deploy, Redeploy, Restart, Evaluate, Profile, Deactivate or Teardown."""
    epoch: int
    started_at: datetime
    seconds: float
    """Its wall time, which includes waiting to start. While it runs, the time so far."""
    stages: list[Stage]
    """In the order in which they began, with each stage's parts straight after it."""
