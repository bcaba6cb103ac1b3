from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from audition.checkpoint.recipe import Role
from audition.tasks.download import AHEAD, wait_for_files
from audition.tasks.job import building
from audition.tasks.quality import measure_quality
from audition.tasks.quantize import calibrate, check_gpus, describe, quantize
from audition.tasks.report import reporting
from audition.tasks.scratch import make_room
from audition.tasks.upload import publish, upload


@flow(
    persist_result=False,
    flow_run_name="{submission_id}-{role}",
    task_runner=ThreadPoolTaskRunner(AHEAD + 9),  # Small files, the gate and uploads have the rest.
)
def convert(submission_id: str, role: Role, build_id: str) -> str:
    """Download, quantize and store one model, overlapping shard by shard. A deploy starts this.

    Args:
        submission_id: The submission whose deploy holds the build's lease.
        role: Its model, or its reward model.
        build_id: The build, as leased in the registry.
    """
    with reporting(submission_id), building(submission_id, role, build_id) as job:
        check_gpus()
        recipe, calibrated = job.recipe, None
        wait_for_files(job, [file.digest for file in recipe.side_files])
        description = describe(job)
        if recipe.scheme.calibrated:
            wait_for_files(job)
            calibrated = calibrate(job)
        for number, shard in enumerate(recipe.shards):
            wait_for_files(job, shard.needs())
            if number:
                make_room(job, number)
            job.uploads[shard.name] = upload.submit(job, [quantize(job, number, calibrated)])
            if recipe.quantizes and not job.quality:
                job.follow_gate(measure_quality.submit(job))
            if shard is not recipe.shards[-1]:
                make_room(job, number + 1)
        # Not sooner, or the upload's time would include all the wait for the first shard.
        job.uploads = {"description": upload.submit(job, description)} | job.uploads
        quality = job.quality.result() if job.quality else None
        files = [file for done in job.uploads.values() for file in done.result()]
        return publish(job, files, quality)
