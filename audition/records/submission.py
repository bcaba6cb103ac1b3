"""A submission's record: its status, and what its deploy found."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, assert_never

from pydantic import Field

from audition.base.errors import Failure, Problem, RefusedError, TransientError
from audition.records.data import Data, StageResult, html_table, human_bytes
from audition.records.labels import LABELS, labels, without_empty_labels
from audition.records.measurements import FollowUp, Profile, Score
from audition.records.services import ServiceSummary
from audition.submission import Submission
from audition.submission.formatter import formatter_name

Cancellable = Literal["deploy", "evaluate", "profile"]


class Status(StrEnum):
    PENDING = "pending"
    DEPLOYED = "deployed"
    FAILED = "failed"
    INACTIVE = "inactive"
    TEARING_DOWN = "tearing_down"
    TORNDOWN = "torndown"


TRANSITIONS: Mapping[Status, frozenset[Status]] = {
    Status.PENDING: frozenset({Status.DEPLOYED, Status.FAILED, Status.TEARING_DOWN}),
    Status.DEPLOYED: frozenset(
        {Status.INACTIVE, Status.FAILED, Status.PENDING, Status.TEARING_DOWN}
    ),
    Status.INACTIVE: frozenset({Status.PENDING, Status.TEARING_DOWN}),
    Status.FAILED: frozenset({Status.PENDING, Status.TEARING_DOWN}),
    Status.TEARING_DOWN: frozenset({Status.TORNDOWN}),
    Status.TORNDOWN: frozenset(),
}


class Stage(Data):
    """A timed step of a run."""

    name: str
    state: Literal["running", "done", "failed"]
    started_at: datetime
    seconds: float
    """Its wall time since its first attempt began. While it runs, the time so far."""
    attempts: int
    cached: bool
    done: int | None = None
    total: int | None = None
    part_of: str | None = None
    """The stage whose time includes this one's. Parts may overlap each other."""

    def remarks(self) -> str:
        remarks = {
            "cached": self.cached,
            f"{self.attempts} attempts": self.attempts > 1,
            self.state: self.state != "done",
        }
        return ", ".join(remark for remark, applies in remarks.items() if applies)


class StatusChange(Data):
    status: Status
    timestamp: datetime
    actor: str
    reason: str


class LogEntry(Data):
    timestamp: datetime
    level: str
    stage: str | None
    message: str


class StressReport(StageResult):
    """What the stress check measured. Latencies are in seconds, and of answered requests only."""

    latencies: list[float]
    failed: int
    empty: int
    errors: list[str]
    mean: float | None
    percentiles: dict[str, float]
    """The 5th, 10th, 20th … 90th, 95th and 99th, linearly interpolated."""

    def summary(self) -> str:
        counts = f"{len(self.latencies)} answered, {self.failed} failed"
        if self.mean is None:
            return counts
        return f"{counts}, mean {self.mean:.2f} s, p90 {self.percentiles['90']:.2f} s"


class Quality(Data):
    """How far a quantized model's next-token distribution is from its source's."""

    mean_kl: float
    top1_agreement: float
    tokens: int

    def summary(self) -> str:
        return f"mean KL {self.mean_kl:.2g}, top-1 agreement {self.top1_agreement:.1%}"


class Estimate(Data):
    """Sizes for the model and its reward model together, worked out from metadata."""

    download_bytes: int
    stored_bytes: int
    serving_bytes: int


class Placement(StageResult):
    """The GPUs of each replica of a service."""

    gpu_class: str
    gpu_count: int
    bytes_per_gpu: int
    """What the fullest card must hold."""
    engine_share: float
    """The share of each card's memory that the engine may take. The reward model is outside it."""
    cached_candidates: int = 0
    """How many candidates the rest of that share can cache at their full length, up to a limit."""

    def summary(self) -> str:
        needs = f"needs {human_bytes(self.bytes_per_gpu)} of each"
        return f"{self.gpu_count} x {self.gpu_class}, {needs}"


class CheckReport(Data):
    ok: bool
    problems: list[Problem]
    notes: list[str]
    submission: Submission | None
    estimate: Estimate | None = None
    quantized_share: float | None = None
    placement: Placement | None = None

    @classmethod
    def of_problems(cls, problems: Iterable[Problem]) -> "CheckReport":
        """Make the report of a check that never got as far as the repos."""
        return cls(ok=False, problems=list(problems), notes=[], submission=None)

    def with_problems(self, problems: list[Problem]) -> "CheckReport":
        return self.model_copy(update={"ok": not problems, "problems": problems})


class ListedSubmission(Data):
    """What a list of submissions shows of each. It is far quicker to read than a `Record`."""

    submission_id: str
    status: Status
    place_in_queue: str | None
    """In words, while it waits for GPUs or a slot."""
    timestamp: datetime
    model_name: str
    model_repo: str
    commit: str | None
    developer_uid: str
    changed_settings: dict[str, Any]

    def listed(self) -> "ListedSubmission":
        return self

    def summary(self) -> dict[str, str]:
        """Return its cells, by column."""
        name, settings = labels(self.submission_id, self.model_name, self.changed_settings)
        return {
            "submission": self.submission_id,
            "status": ", ".join(filter(None, (self.status.value, self.place_in_queue))),
            "model": _at(self.model_repo, self.commit) or "",
            "developer": self.developer_uid,
            "submitted": f"{self.timestamp:%Y-%m-%d %H:%M:%S %Z}",
            "name": name,
            "settings": settings,
        }


def listed_rows(submissions: Iterable["ListedSubmission | Record"]) -> list[list[str]]:
    """Return the submissions as text, under a header."""
    header = ["submission", "status", "model", "developer", "submitted", *LABELS]
    summaries = (each.listed().summary() for each in submissions)
    return without_empty_labels([header, *([cells[c] for c in header] for cells in summaries)])


class Record(Data):
    """All that is known of one submission."""

    submission_id: str
    status: Status
    timestamp: datetime
    model_name: str
    model_repo: str
    developer_uid: str
    commit: str | None
    """The commit that preflight pinned, or None for a folder."""
    reward_commit: str | None
    error: Failure | None
    endpoint: str | None
    """The service's address while it is `deployed`. It ends in a secret."""
    service: ServiceSummary | None = None
    """The service that answers for it, and perhaps for others."""
    artifact_uri: str | None
    """The `file://` or `s3://` folder that transformers loads."""
    reward_artifact_uri: str | None
    stored_bytes: int = 0
    """The size of its artifacts, which other submissions may share."""
    gpu_seconds: int = 0
    """What its profilers and its service, which others may share, have used of the GPU budget."""
    quantized_share: float | None
    """The share of the parameters that is quantized."""
    quality: Quality | None
    placement: Placement | None = Field(default=None, title="GPUs")
    queue_position: int | None
    """Its place among those that wait for GPUs or a slot, from 1."""
    stress: StressReport | None = Field(default=None, title="stress check")
    scores: dict[str, Score] = {}  # noqa: RUF012 (pydantic copies defaults)
    profile: Profile | None = None
    follow_ups: dict[str, FollowUp] = {}  # noqa: RUF012
    """The latest run of `evaluate` and of `profile`."""
    wants_follow_ups: bool | None = None
    """False after `--no-follow-ups`, and True after `redeploy --follow-ups`. Redeploys keep it."""
    notes: list[str]
    """Repairs that were made, and other things worth knowing."""
    stages: list[Stage]
    """The stages of the latest deploy and of any stop since, each followed by its parts."""
    history: list[StatusChange]
    submission: Submission
    """Every setting, with presets expanded and token budgets fitted."""
    changed_settings: dict[str, Any] = {}  # noqa: RUF012
    """The settings that were submitted with another value than the default."""
    epoch: int
    """How many times it has been `pending`."""
    flow_run_id: str | None

    def require_endpoint(self) -> str:
        """Return the endpoint, or raise an error that says how to get one."""
        if self.endpoint is not None:
            return self.endpoint
        match self.status:
            case Status.PENDING:
                fix = "Wait for its deploy to finish."
            case Status.INACTIVE:
                fix = f"Run `audition redeploy {self.submission_id}`."
            case Status.FAILED:
                fix = f"`audition show {self.submission_id}` says why."
            case Status.DEPLOYED:  # In a home that has just been restored.
                raise TransientError(
                    "service_unreachable",
                    f"The service of {self.submission_id} has not been started.",
                    "Run `audition up`.",
                )
            case Status.TEARING_DOWN | Status.TORNDOWN:
                fix = f"`audition resubmit {self.submission_id}` deploys it under a new id."
            case _:
                assert_never(self.status)
        raise RefusedError("wrong_status", f"{self.submission_id} is {self.status}.", fix)

    @property
    def is_asleep(self) -> bool:
        """Whether it is deployed, and its service is parked or is still loading."""
        state = self.service and self.service.state
        return self.status == Status.DEPLOYED and state in ("parked", "starting")

    def place_in_queue(self) -> str:
        waits_for = "GPUs" if self.placement else "a slot"
        return f"number {self.queue_position} in the queue for {waits_for}"

    def listed(self) -> ListedSubmission:
        place = self.place_in_queue() if self.queue_position else None
        return ListedSubmission.model_validate(vars(self) | {"place_in_queue": place})

    def summary(self) -> dict[str, str]:
        """Return the main fields as text, by label."""
        quality, share = self.quality, self.quantized_share
        listed = self.listed().summary()
        shown = {
            **{label: listed[label] for label in ("submission", "name", "status")},
            "because": self.status in (Status.INACTIVE, Status.TEARING_DOWN)
            and f"{self.history[-1].reason} (by {self.history[-1].actor})",
            "model": listed["model"],
            "reward model": _at(self.submission.reward_repo, self.reward_commit),
            **prompting_summary(self.submission),
            "quantization": self.submission.quantization
            + ("" if share is None else f", {share:.0%} of the parameters"),
            "settings": listed["settings"],
            "quality": quality and quality.summary(),
            "developer": listed["developer"],
            "submitted": listed["submitted"],
            "endpoint": self.endpoint,
            "service": self.service and f"{self.service.id}, {self.service.state}",
            "artifact": self.artifact_uri,
            "stored": self.stored_bytes and human_bytes(self.stored_bytes),
            "GPU time": self.gpu_seconds and f"{self.gpu_seconds / 3600:,.2f} h",
            **self._stage_summaries(),
            "follow-ups": self.wants_follow_ups is False and "off",
            **{topic: score.summary() for topic, score in self.scores.items()},
            **{
                f"{flow} run": run.summary()
                for flow, run in self.follow_ups.items()
                if run.state != "done"
            },
            "error": self.error and f"[{self.error.code}] {self.error.message}",
            "fix": self.error and self.error.fix,
        }
        return {label: str(value) for label, value in shown.items() if value}

    def _stage_summaries(self) -> dict[str, str]:
        """Summarize each stage's result, under its field's title or else its name."""
        fields = type(self).model_fields
        return {
            fields[name].title or name.replace("_", " "): value.summary()
            for name, value in vars(self).items()
            if isinstance(value, StageResult)
        }

    def __repr__(self) -> str:
        return f"<Record {self.submission_id}: {self.status}>"

    def __str__(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.summary().items())

    def _repr_html_(self) -> str:
        plot = self.profile.plot() if self.profile else ""
        return html_table([], self.summary().items()) + plot


class Records(list[Record]):
    """A list that shows as a table in a notebook."""

    def rows(self) -> list[list[str]]:
        """Return the records as text, under a header."""
        return listed_rows(self)

    def _repr_html_(self) -> str:
        header, *rows = self.rows()
        return html_table(header, rows)


def prompting_summary(submission: Submission) -> dict[str, str]:
    """Describe the settings whose defaults depend on the models, as far as they are known."""
    formatter, params = submission.formatter, submission.generation_params
    reward_formatter = submission.reward_formatter if submission.reward_repo else None
    shown = {
        "formatter": formatter and formatter_name(formatter),
        "reward formatter": reward_formatter and formatter_name(reward_formatter),
        "stopping words": params.stopping_words
        and json.dumps(params.stopping_words, ensure_ascii=False),
        "best of": params.best_of,
        "thinking tokens": params.max_thinking_tokens,
    }
    return {label: str(value) for label, value in shown.items() if value}


def _at(repo: str | None, commit: str | None) -> str | None:
    return f"{repo} @ {commit[:12]}" if repo and commit else repo
