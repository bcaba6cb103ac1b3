"""Turns source files into the artifact's files. torch is imported only as needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.gpus import require_given_gpus
from audition.checkpoint.recipe import Planned
from audition.tasks.job import ConversionJob
from audition.tasks.stage import MINUTE, retrying

if TYPE_CHECKING:
    from audition.checkpoint.quantizing.packing import Packed


# No retries: torch looks for cards once in a process.
@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def check_gpus() -> None:
    require_given_gpus()


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=720 * MINUTE)
def calibrate(job: ConversionJob) -> "Packed":
    from audition.checkpoint.quantizing import gptq

    with job.step("calibrate") as current:
        current.log(f"Running GPTQ on {len(job.recipe.calibration)} conversations.")
        return gptq.calibrate(job.recipe, job.paths, job.output)


@task(
    **retrying(1),
    cache_policy=NO_CACHE,
    timeout_seconds=120 * MINUTE,
    task_run_name="quantize-shard-{number}",
)
def quantize(job: ConversionJob, number: int, calibrated: "Packed | None") -> Path:
    from audition.checkpoint.quantizing.shards import write_shard

    recipe, shard = job.recipe, job.recipe.shards[number]
    total = sum(map(recipe.scheme.stored_bytes, recipe.tensors))
    name = "quantize" if recipe.quantizes else "copy"
    with job.step(name, shard.name, len(recipe.shards)) as current:

        def on_tensor(tensor: Planned) -> None:
            last = tensor is shard.tensors[-1]
            job.advance(current, tensor.name, recipe.scheme.stored_bytes(tensor), total, now=last)

        path = write_shard(
            shard, recipe.scheme, job.paths, job.output, calibrated=calibrated, on_tensor=on_tensor
        )
        current.log(f"Wrote {shard.name}.")
    job.note_written(shard)
    return path


@task(**retrying(1), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def describe(job: ConversionJob) -> list[Path]:
    from audition.checkpoint.quantizing.shards import write_description

    return write_description(job.recipe, job.paths, job.output)
