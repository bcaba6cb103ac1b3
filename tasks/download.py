"""Fetches a build's source files, each as a task of its own, a few at a time."""

import hashlib
from collections.abc import Iterable

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.recipe import SourceFile
from audition.tasks.job import ConversionJob
from audition.tasks.stage import MINUTE, retrying

# Weight files fetched at a time. Each comes in parallel parts, so a second file keeps the link
# full. More would only make them arrive together, with nothing to quantize until then.
AT_ONCE = 2


@task(
    **retrying(5),
    cache_policy=NO_CACHE,
    timeout_seconds=240 * MINUTE,
    task_run_name="download-{file.name}",
)
def download(job: ConversionJob, file: SourceFile) -> None:
    sizes = {each.digest: each.size for each in job.recipe.files}
    total = sum(sizes.values())
    # A folder for each file: an adapter and its base have files of the same name.
    folder = job.scratch / "source" / hashlib.sha256(file.digest.encode()).hexdigest()[:16]
    with job.step("download", file.digest, len(sizes)) as current:
        source = open_source(file.location, job.hub_access())
        job.paths[file.digest] = source.fetch(
            file, folder, lambda done: job.advance(current, file.digest, done, total)
        )
        job.advance(current, file.digest, file.size, total, now=True)
        current.log(f"Fetched and checked {file.name}.")


def wait_for_files(job: ConversionJob, digests: Iterable[str] | None = None) -> None:
    """Return once these files, or all, are on disk. Meanwhile, keep the next ones coming."""
    files = {file.digest: file for file in job.recipe.files}
    weights = [file.digest for file in job.recipe.weight_files]

    def start(digest: str) -> None:
        if digest not in job.downloads:
            job.downloads[digest] = download.submit(job, files[digest])

    def keep_coming() -> None:
        for digest in [digest for digest in weights if digest not in job.paths][:AT_ONCE]:
            start(digest)

    keep_coming()
    for file in job.recipe.side_files:
        start(file.digest)
    for digest in files if digests is None else digests:
        start(digest)
        job.downloads[digest].result()
        keep_coming()
