"""What a run leaves in the Prefect UI: its name, its stage times and its measurements."""

import base64
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_client, runtime, task
from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from audition.base.naming import dns_label
from audition.records import Data
from audition.tasks.stage import MINUTE, registry, retrying


@contextmanager
def reporting(submission_id: str) -> Iterator[None]:
    """Publish the report however the run ends. Failing to publish does not fail the run."""
    try:
        yield
    finally:
        publish_report(submission_id, return_state=True)


def publish_text(text: str, key: str, description: str) -> None:
    """Publish text exactly as it is. It is indented, since a user's text could close a fence."""
    create_markdown_artifact(textwrap.indent(text, "    "), key, description)


def publish_document(document: Data, key: str, description: str) -> None:
    """Publish a record as JSON, for people and for the client that waits."""
    publish_text(document.model_dump_json(indent=2), key, description)


def image_uri(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def name_run(submission_id: str) -> None:
    """Rename the run. One that registers its own submission learns the id only as it runs."""
    with get_client(sync_client=True) as client:
        client.update_flow_run(runtime.flow_run.id, name=submission_id)


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_report(submission_id: str) -> None:
    record, key = registry().records.get(submission_id), dns_label(submission_id)
    flow = runtime.flow_run.flow_name
    times = [stage.model_dump(exclude={"started_at", "done", "total"}) for stage in record.stages]
    create_table_artifact(times, f"{key}-stages", f"Stage times of `{submission_id}`.")
    stress = record.stress
    if stress and flow in ("deploy", "redeploy"):
        figures = {
            "answered": len(stress.latencies),
            "failed": stress.failed,
            "empty": stress.empty,
        }
        seconds = {"mean": stress.mean, **{f"p{p}": v for p, v in stress.percentiles.items()}}
        rows = figures | {f"{name} (s)": round(v, 3) for name, v in seconds.items() if v}
        table = [{"measure": name, "value": value} for name, value in rows.items()]
        create_table_artifact(table, f"{key}-stress", f"Stress check of `{submission_id}`.")


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_scores(submission_id: str) -> None:
    scores, key = registry().records.get(submission_id).scores, dns_label(submission_id)
    if not scores:
        return
    table = [
        {"topic": topic}
        | {
            name: round(value, 3) if isinstance(value, float) else value
            for name, value in score.model_dump(exclude={"lowest"}).items()
        }
        for topic, score in scores.items()
    ]
    create_table_artifact(table, f"{key}-scores", f"Scores of `{submission_id}`.")
    lowest = "\n\n".join(str(reply) for score in scores.values() for reply in score.lowest)
    about = f"The lowest-scoring replies of `{submission_id}`."
    publish_text(lowest, f"{key}-lowest-replies", about)


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_profile(submission_id: str) -> None:
    profile, key = registry().records.get(submission_id).profile, dns_label(submission_id)
    assert profile
    header, *rows = profile.rows()
    about = f"`{submission_id}`: {profile.summary()}."
    table = [dict(zip(header, row, strict=True)) for row in rows]
    create_table_artifact(table, f"{key}-profile", about)
    create_image_artifact(image_uri(profile.plot()), f"{key}-profile-plot", about)
