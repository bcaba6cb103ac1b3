"""Keeps a conversion from running ahead of its gate and its uploads, and frees its disk."""

from audition.tasks.job import ConversionJob

# Written shards that may be on their way to the store while the next one is made.
_UPLOADS_BEHIND = 2


def make_room(job: ConversionJob, written: int) -> None:
    """Let the gate and the uploads catch up with the first shards, then delete what they used."""
    from audition.checkpoint.quantizing.scratch import trim

    recipe = job.recipe
    names = [shard.name for shard in recipe.shards[:written]]
    for name in names[:-_UPLOADS_BEHIND]:
        job.uploads[name].result()
    job.wait_for_gate()
    # A folder's files are read where they lie, and are its owner's.
    fetched = {file.digest: job.paths.get(file.digest) for file in recipe.weight_files}
    own = {key: path for key, path in fetched.items() if path and path.is_relative_to(job.scratch)}
    trim(
        recipe,
        own,
        job.output,
        written=set(names),
        uploaded=set(job.uploaded),
        measured=set(job.measured),
    )
