"""Makes a quick first pass over a data set, to find faulty rows and choose the held-out ones."""

import bisect
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from audition.base.errors import Problem, RefusedError
from audition.inputs.row_files import RowError
from audition.training.data.row_formats import Dialogue, Pair, parse_row
from audition.training.data.rows import read_rows
from audition.training.settings import Finetune

MAX_REPORTED = 20


@dataclass
class DataSummary:
    """Counts a data set's rows. An idle row is sound, but has no reply to learn."""

    rows: int = 0
    idle: int = 0
    faulty: int = 0
    problems: list[Problem] = field(default_factory=list)
    held_out: frozenset[bytes] = frozenset()

    def notes(self) -> Iterator[str]:
        if self.faulty:
            yield f"Left out {self.faulty:,} faulty rows. The first: {self.problems[0].message}"
        if self.idle:
            yield (
                f"Left out {self.idle:,} rows with no reply to learn: they have none, or two that "
                "are the same, or a mark such as `weight: 0` or `label: false` rules it out."
            )


def usable_rows(
    files: Mapping[str, Path], finetune: Finetune, found: DataSummary
) -> Iterator[tuple[bytes, Dialogue | Pair]]:
    """Yield each usable row with a hash that all its copies share, and count rows in `found`."""
    for name, path in files.items():
        for place, fields in read_rows(path, name):
            found.rows += 1
            try:
                row = parse_row(fields, finetune.objective)
            except RowError as error:
                found.faulty += 1
                if len(found.problems) < MAX_REPORTED:
                    message = f"{place} {error.fault}."
                    found.problems.append(Problem("dataset_malformed", message, error.fix))
                continue
            if row is None:
                found.idle += 1
            else:
                yield _hash(row, finetune.seed), row


def survey(files: Mapping[str, Path], finetune: Finetune) -> DataSummary:
    """Check every row, and hold out those with the lowest hashes, so that no copy is trained on."""
    found, most = DataSummary(), 2 * finetune.max_held_out
    lowest: list[bytes] = []
    for digest, _ in usable_rows(files, finetune, found):
        at = bisect.bisect_left(lowest, digest)
        if at < most and lowest[at : at + 1] != [digest]:
            lowest.insert(at, digest)
            del lowest[most:]
    if found.faulty and not (finetune.skip_bad_rows and lowest):
        raise _refusal(found)
    if len(lowest) < 2:
        raise RefusedError(
            "dataset_too_small",
            f"{finetune.dataset} has {found.rows:,} rows, with {len(lowest)} to learn from that "
            "are not copies." + "".join(f" {note}" for note in found.notes()),
            "Give at least two: one to train on, and one to hold out.",
        )
    wanted = round((found.rows - found.faulty - found.idle) * finetune.held_out_share)
    found.held_out = frozenset(lowest[: max(1, min(wanted, len(lowest) // 2))])
    return found


def _hash(row: Dialogue | Pair, seed: int) -> bytes:
    replies = row.chosen + row.rejected if isinstance(row, Pair) else ""
    return hashlib.blake2b(f"{seed}{row.request.model_dump_json()}{replies}".encode()).digest()[:16]


def _refusal(found: DataSummary) -> RefusedError:
    if found.faulty == found.rows:
        message = f"All {found.rows:,} rows are faulty."
        fix = "Check `objective`, and that this is the right file."
        return RefusedError.of([*found.problems[:3], Problem("dataset_malformed", message, fix)])
    total = Problem(
        "dataset_malformed",
        f"In all, {found.faulty:,} of {found.rows:,} rows are faulty.",
        "Correct them, or set `skip_bad_rows: true` to train on the others.",
    )
    return RefusedError.of([*found.problems, total])
