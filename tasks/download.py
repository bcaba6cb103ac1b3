"""Fetches a build's source files, each as a task of its own, one close behind another."""

import hashlib
from collections.abc import Iterable

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.recipe import SourceFile
from audition.tasks.job import ConversionJob
from audition.tasks.stage import MINUTE, retrying

# Weight files are fetched this far ahead of the shard that is being made, and no further.
AHEAD = 2
# Each starts once this share of the one before it has come. That keeps the link full, whereas files
# that started together would arrive together, with nothing to quantize until then.
_OVERLAP_FROM = 0.75


@task(
    **retrying(5),
    cache_policy=NO_CACHE,
    timeout_seconds=240 * MINUTE,
    task_run_name="download-{file.name}",
)
def download(job: ConversionJob, file: SourceFile, after: SourceFile | None) -> None:
    if after:
        job.wait_for_download(after, _OVERLAP_FROM)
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
    wanted = list(files if digests is None else digests)
    weights = list(dict.fromkeys(file.digest for file in job.recipe.weight_files))
    last = max((n for n, digest in enumerate(weights) if digest in wanted), default=-1)

    def start(digest: str, after: str | None = None) -> None:
        if digest not in job.downloads:
            job.downloads[digest] = download.submit(job, files[digest], files.get(after or ""))

    for before, digest in zip([None, *weights], weights[: last + 1 + AHEAD], strict=False):
        start(digest, before)
    for file in job.recipe.side_files:
        start(file.digest)
    # In their order, so that a failure is raised before the files behind it are waited for.
    for digest in weights[: last + 1] + wanted:
        job.downloads[digest].result()
