"""What a run leaves in the Prefect UI: its name, its stage times and the stress report."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_client, runtime, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from audition.base.naming import service_name
from audition.records import Data
from audition.tasks.stage import MINUTE, registry, retrying


@contextmanager
def reporting(submission_id: str) -> Iterator[None]:
    """Publish the report however the run ends. Failing to publish does not fail the run."""
    try:
        yield
    finally:
        publish_report(submission_id, return_state=True)


def publish_document(document: Data, key: str, description: str) -> None:
    """For people, and for the client that waits. Indented, so that none of it is Markdown."""
    text = textwrap.indent(document.model_dump_json(indent=2), "    ")
    create_markdown_artifact(text, key, description)


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def name_run(submission_id: str) -> None:
    """A run that registers its own submission learns the id only after it has started."""
    with get_client(sync_client=True) as client:
        client.update_flow_run(runtime.flow_run.id, name=submission_id)


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_report(submission_id: str) -> None:
    record, key = registry().records.get(submission_id), service_name(submission_id)
    flow = runtime.flow_run.flow_name
    times = [stage.model_dump(exclude={"started_at", "done", "total"}) for stage in record.stages]
    create_table_artifact(times, f"{key}-stages", f"Stage times of `{submission_id}`.")
    if (stress := record.stress) and flow in ("deploy", "redeploy"):
        figures = {
            "answered": len(stress.latencies),
            "failed": stress.failed,
            "empty": stress.empty,
        }
        seconds = {"mean": stress.mean, **{f"p{p}": v for p, v in stress.percentiles.items()}}
        rows = figures | {f"{name} (s)": round(v, 3) for name, v in seconds.items() if v}
        table = [{"measure": name, "value": value} for name, value in rows.items()]
        create_table_artifact(table, f"{key}-stress", f"Stress check of `{submission_id}`.")
