"""Stores an artifact's files, and last the manifest that makes them an artifact."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.checkpoint.recipe import FORMAT_VERSION
from audition.records import Quality
from audition.storage import Manifest, StoredFile
from audition.storage.folder import remove_folder
from audition.tasks.job import ConversionJob
from audition.tasks.stage import MINUTE, registry, retrying


@task(
    **retrying(5),
    cache_policy=NO_CACHE,
    timeout_seconds=120 * MINUTE,
    task_run_name="upload-{paths[0].name}",
)
def upload(job: ConversionJob, paths: list[Path]) -> list[StoredFile]:
    with job.step("upload", paths[0].name, len(job.recipe.shards) + 1) as current:
        files = [StoredFile.of(path) for path in paths]
        for path in paths:
            job.store.put(job.build.prefix, path)
        size = sum(file.size for file in files)
        job.advance(current, paths[0].name, size, job.recipe.stored_bytes, now=True)
    job.uploaded.update(path.name for path in paths)
    return files


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def publish(job: ConversionJob, files: list[StoredFile], quality: Quality | None) -> str:
    recipe, uri = job.recipe, job.store.uri(job.build.prefix)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        key=job.build.key,
        role=job.role,
        sources=[file.model_dump(exclude={"location"}) for file in recipe.files],
        quantization=recipe.scheme.model_dump() if recipe.scheme.bits else None,
        quality=quality,
        files=files,
    )
    job.keep_lease()
    job.output.mkdir(parents=True, exist_ok=True)
    job.store.put(job.build.prefix, manifest.write(job.output))
    remove_folder(job.scratch)
    size = sum(file.size for file in files)
    registry().artifacts.finish(job.build, uri=uri, size=size, quality=quality)
    return uri
