"""Adds a file's votes to the registry: all or none, and each once."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from audition.arena.tallies import pack
from audition.arena.vote_files import read_votes
from audition.errors import RefusedError
from audition.records.arena import VoteImport
from audition.registry import Registry
from audition.registry.votes import Fingerprint, Outcome

# Rating takes memory by the square of this, and time by its cube.
MAX_MODELS = 3000


def import_file(registry: Registry, path: Path) -> VoteImport:
    while True:  # Once, unless another import ends while this file is being read.
        known = registry.votes.fingerprints()
        file, new = unseen(read_votes(path), known)
        if not file.votes:
            raise RefusedError("file_malformed", f"{path.name} holds no votes.", "Check the file.")
        counted = {outcome: votes for outcome, votes in new.items() if outcome[0] != outcome[1]}
        packed = pack(counted)
        earlier = (model for part in registry.votes.imported() for model in part.models)
        if (models := len({*packed.models, *earlier})) > MAX_MODELS:
            raise RefusedError(
                "too_many_names",
                f"With {path.name}, imported votes would name {models:,} models, and the limit is "
                f"{MAX_MODELS:,}. Nothing was imported.",
                "Check that model_a and model_b hold models' names, or leave some models out.",
            )
        if not counted or registry.votes.add_import(path.name, file, packed, known=known):
            break
    submitted = {record.submission_id for record in registry.records.find()}
    return VoteImport(
        votes=file.votes,
        imported=sum(counted.values()),
        already_imported=file.votes - new.total(),
        skipped=new.total() - sum(counted.values()),
        models=len(packed.models),
        submissions=len(submitted.intersection(packed.models)),
    )


def unseen(
    votes: Iterable[tuple[Outcome, str]], known: Collection[Fingerprint]
) -> tuple[Fingerprint, Counter[Outcome]]:
    """A file's fingerprint, and those of its votes that no known file has brought in.

    Equal rows are separate votes, so only whole files can be recognised: one with the same votes
    in any order, or one that this file begins with, because it has grown since.
    """
    lengths, beginnings = {file.votes for file in known}, {file.in_order for file in known}
    in_order, in_any_order, count = hashlib.sha256(), 0, 0
    new: Counter[Outcome] = Counter()
    for count, (outcome, vote_id) in enumerate(votes, 1):
        row = "\0".join((*outcome, vote_id)).encode(errors="backslashreplace")
        digest = hashlib.blake2b(row, digest_size=16).digest()
        in_order.update(digest)
        in_any_order += int.from_bytes(digest)
        new[outcome] += 1
        if count in lengths and in_order.hexdigest() in beginnings:
            new.clear()
    file = Fingerprint(count, in_order.hexdigest(), f"{in_any_order:x}")
    if any(file.in_any_order == other.in_any_order for other in known):
        new.clear()
    return file, new
