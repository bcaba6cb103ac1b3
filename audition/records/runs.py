"""What a verb answers once it has started a flow run."""

from audition.records.data import Data
from audition.records.submission import Record


class Started(Data):
    """A run that was started, or told to stop."""

    submission_id: str
    flow_run_id: str | None
    """None if there was nothing left to do."""


class StartedFollowUp(Record):
    """A submission's record, with the `evaluate` or `profile` run that was just asked for."""

    started_run_id: str
