"""The quality gate: measured once for each artifact, judged at every deploy."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import DeployPolicy
from audition.records import Quality
from audition.registry import Ticket
from audition.submission.policy import MAX_CONVERT_SECONDS
from audition.tasks.job import ConversionJob
from audition.tasks.stage import MINUTE, registry, retrying, stage


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=MAX_CONVERT_SECONDS)
def measure_quality(job: ConversionJob) -> Quality:
    """Compare the quantized model with its source, shard by shard as they are written."""
    from audition.checkpoint.quantizing.quality import measure

    with job.step("measure_quality") as current:
        # Its files go as it proceeds, so a retry cannot measure again. It records the outcome.
        if not job.measurement.done():
            try:
                done_with = job.measured.add
                job.measurement.set_result(
                    measure(job.recipe, job.paths, job.output, job.wait_for_shard, done_with)
                )
            except Exception as error:
                job.measurement.set_exception(error)
        quality = job.measurement.result()
        current.log(f"On {quality.tokens:,} held-out tokens: {quality.summary()}.")
        return quality


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def quality_gate(ticket: Ticket) -> None:
    """Hold the artifact's quality to today's limit, even if it was stored under another."""
    record = registry().records.get(ticket.submission_id)
    with stage(ticket, "quality_gate") as current:
        if record.quality is None:
            current.log("Nothing to compare: Audition did not quantize these weights.")
        else:
            profile = record.submission.quantization
            DeployPolicy.current().enforce_quality(profile, record.quality.mean_kl)
