"""What a fine-tune shows in Prefect: its log, its progress, its loss curve and its outcome."""

import logging
import time
from contextlib import suppress
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger, task
from prefect.artifacts import create_image_artifact, create_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.logging.handlers import APILogHandler
from prefect.logging.loggers import PrefectLogAdapter

from audition.base.errors import Failure, TransientError
from audition.base.redaction import redact
from audition.records.finetune import OUTCOME_ARTIFACT, PROGRESS_LOGGER, Finetuned
from audition.records.plot import loss_plot
from audition.tasks.report import image_uri, publish_document
from audition.tasks.stage import MINUTE, retrying
from audition.training.reports import Reports, TrainingProgress

_DRAW_SECONDS = 5


def say(message: str, level: int = logging.INFO) -> None:
    """Write to the run's log, as a line that a waiting client shows."""
    logger = cast("PrefectLogAdapter", get_run_logger()).getChild(PROGRESS_LOGGER)
    logger.log(level, "%s", redact(message))


class ProgressBoard:
    """Shows a job's reports in Prefect. The job does not depend on it, so an error is ignored."""

    def __init__(self, name: str, reports: Reports) -> None:
        self._name, self._reports = name, reports
        earlier = reports.progress()
        self._said = len(earlier.lines) if earlier else 0
        self._artifacts: tuple[UUID, UUID] | None = None
        self._drawn: TrainingProgress | None = None
        self._drawn_at = -float("inf")

    def update(self, *, now: bool = False) -> None:
        with suppress(TransientError, httpx.HTTPError):
            if not (progress := self._reports.progress()):
                return
            for line in progress.lines[self._said :]:
                say(line)
            self._said = len(progress.lines)
            is_due = now or time.monotonic() > self._drawn_at + _DRAW_SECONDS
            if is_due and progress != self._drawn:
                self._draw(progress)
                self._drawn, self._drawn_at = progress, time.monotonic()

    def _draw(self, progress: TrainingProgress) -> None:
        about = f"`{self._name}`: {progress.stage}, step {progress.step:,} of {progress.steps:,}."
        share = min(100.0, 100 * progress.step / progress.steps)
        plot = loss_plot([(point.step, point.loss) for point in progress.curve], progress.steps)
        image = image_uri(plot)
        if not self._artifacts:
            self._artifacts = (
                cast("UUID", create_progress_artifact(share, f"{self._name}-progress", about)),
                cast("UUID", create_image_artifact(image, f"{self._name}-loss", about)),
            )
            return
        with get_client(sync_client=True) as client:
            for artifact, data in zip(self._artifacts, (share, image), strict=True):
                client.update_artifact(artifact, ArtifactUpdate(data=data, description=about))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_outcome(outcome: Finetuned) -> None:
    publish_document(outcome, OUTCOME_ARTIFACT, "How the fine-tune has ended.")
    flush_log()


def flush_log() -> None:
    """Send the lines that are still held. A client reads the log last when the run ends."""
    APILogHandler().flush()


def published_failure(run_id: str) -> Failure | None:
    """Return the error of another finetune run, if it has lived to publish one."""
    wanted = {"flow_run_id": {"any_": [run_id]}, "key": {"any_": [OUTCOME_ARTIFACT]}}
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate(wanted))
    return Finetuned.model_validate_json(str(found[-1].data)).error if found else None
