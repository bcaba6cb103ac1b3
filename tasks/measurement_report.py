"""Scores and profiles as Prefect artifacts."""

import base64
import textwrap

from prefect import task
from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from audition.base.naming import service_name
from audition.tasks.stage import MINUTE, registry, retrying


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_scores(submission_id: str) -> None:
    scores, key = registry().records.get(submission_id).scores, service_name(submission_id)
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
    # Indented, so that it is shown as typed: a model's reply could close a fence.
    create_markdown_artifact(
        textwrap.indent(lowest, "    "),
        f"{key}-lowest-replies",
        f"The lowest-scoring replies of `{submission_id}`.",
    )


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_profile(submission_id: str) -> None:
    profile, key = registry().records.get(submission_id).profile, service_name(submission_id)
    assert profile
    header, *rows = profile.rows()
    about = f"`{submission_id}`: {profile.summary()}."
    table = [dict(zip(header, row, strict=True)) for row in rows]
    create_table_artifact(table, f"{key}-profile", about)
    plot = base64.b64encode(profile.plot().encode()).decode()
    create_image_artifact(f"data:image/svg+xml;base64,{plot}", f"{key}-profile-plot", about)
