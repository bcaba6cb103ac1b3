"""Fetches a build's source files, each as a task of its own, a few ahead of their use."""

import hashlib
from collections.abc import Iterable

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.checkpoint.hub import open_source
from audition.checkpoint.recipe import SourceFile
from audition.tasks.job import Job
from audition.tasks.stage import MINUTE, retrying

# Fewer than the flow's threads, so that an upload never queues behind downloads.
AT_ONCE = 4


@task(
    **retrying(5),
    cache_policy=NO_CACHE,
    timeout_seconds=240 * MINUTE,
    task_run_name="download-{file.name}",
)
def download(job: Job, file: SourceFile) -> None:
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


def wait_for_files(job: Job, digests: Iterable[str] | None = None) -> None:
    """Return once these files, or all, are on disk. Meanwhile, keep the next ones coming."""
    files = {file.digest: file for file in job.recipe.files}
    order = list(files)
    for digest in order if digests is None else digests:
        for upcoming in order[order.index(digest) :][:AT_ONCE]:
            if upcoming not in job.downloads:
                job.downloads[upcoming] = download.submit(job, files[upcoming])
        job.downloads[digest].result()
