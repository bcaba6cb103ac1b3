"""What Audition knows, as the client returns it and `--json` prints it."""

from audition.records.data import Data, StageResult, html_table, human_bytes
from audition.records.measurements import (
    FollowUp,
    FollowUpName,
    JudgedReply,
    LoadLevel,
    Profile,
    Score,
)
from audition.records.submission import (
    TRANSITIONS,
    Cancellable,
    CheckReport,
    Estimate,
    LogEntry,
    Placement,
    Quality,
    Record,
    Records,
    Stage,
    Status,
    StatusChange,
    StressReport,
)

__all__ = [
    "TRANSITIONS",
    "Cancellable",
    "CheckReport",
    "Data",
    "Estimate",
    "FollowUp",
    "FollowUpName",
    "JudgedReply",
    "LoadLevel",
    "LogEntry",
    "Placement",
    "Profile",
    "Quality",
    "Record",
    "Records",
    "Score",
    "Stage",
    "StageResult",
    "Status",
    "StatusChange",
    "StressReport",
    "html_table",
    "human_bytes",
]
