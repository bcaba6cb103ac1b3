"""Finds a data set's files: on this disk, in the store, or on the Hub."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from audition.base.errors import RefusedError, listed
from audition.checkpoint.reading.hub import HubSource
from audition.checkpoint.reading.source import HubAccess
from audition.submission.location import is_folder, is_stored
from audition.training.locations import DATA_SUFFIXES
from audition.training.settings import Finetune

_NOT_DATA = re.compile(r"(^|/)(\.|(dataset_\w+|state|manifest|config|metadata)\.(json|csv)$)")
_TABLE = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_OTHER_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")


@dataclass(frozen=True)
class DataFile:
    name: str
    digest: str
    fetch: Callable[[Path], Path]
    """Downloads the file into a folder, unless it is on this disk, and returns its path."""
    commit: str | None = None


def data_files(finetune: Finetune, access: HubAccess) -> list[DataFile]:
    if is_folder(finetune.dataset):
        return _local_files(finetune)
    if is_stored(finetune.dataset):
        return [_stored_file(finetune.dataset, access)]
    return _hub_files(finetune, access)


def chosen_names(names: Iterable[str], finetune: Finetune) -> list[str]:
    """Choose the files of the wanted split and subset by their names, all in one format."""
    dataset, subset, split = finetune.dataset, finetune.dataset_subset, finetune.dataset_split
    every = sorted(
        n for n in names if n.lower().endswith(DATA_SUFFIXES) and not _NOT_DATA.search(n)
    )
    files = [name for name in every if not subset or subset in PurePosixPath(name).parts[:-1]]
    chosen = [name for name in files if _is_of(split, name)]
    if not chosen and split == "train" and not any("train" in name for name in files):
        chosen = [n for n in files if not any(_is_of(other, n) for other in _OTHER_SPLITS)]
    if not chosen:
        wanted = f"the split {split!r}" + (f" of the subset {subset!r}" if subset else "")
        raise RefusedError(
            "dataset_not_found",
            f"{dataset} has no JSONL, JSON, CSV, TSV or Parquet files for {wanted}."
            + (f" It has {listed(every)}." if every else ""),
            "Set `dataset_split` and `dataset_subset` as the files are named.",
        )
    folders = {str(PurePosixPath(name).parent) for name in chosen}
    if len(folders) > 1:
        raise RefusedError(
            "file_ambiguous",
            f"{dataset} has the split {split!r} in several folders: {listed(sorted(folders))}.",
            "Name one of them in `dataset_subset`.",
        )
    # A copy in a second format would count every row twice.
    parquet = [name for name in chosen if name.endswith(".parquet")]
    return parquet or [name for name in chosen if not _TABLE.search(name)] or chosen


def _is_of(split: str, name: str) -> bool:
    return bool(re.search(rf"(^|[/_.-]){re.escape(split)}([/.-]|_?\d)", name))


def _local_files(finetune: Finetune) -> list[DataFile]:
    root = Path(finetune.dataset)
    paths = {root.name: root}
    try:
        if root.is_dir():
            names = (p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())
            paths = {name: root / name for name in chosen_names(names, finetune)}
        return [_local_file(name, path) for name, path in paths.items()]
    except OSError as error:
        raise RefusedError(
            "dataset_not_found" if isinstance(error, FileNotFoundError) else "file_unreadable",
            f"Cannot read {error.filename}: {error.strerror}.",
            "Check the path. The flow must be able to read it, so on Kubernetes give a URI in the "
            "store or a Hub data set.",
        ) from None


def _local_file(name: str, path: Path) -> DataFile:
    if path.exists() and not path.is_file():
        raise RefusedError(
            "file_unreadable", f"{path} is a pipe or a device.", "Save the data as a file."
        )
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return DataFile(name, f"sha256:{digest}", lambda folder: path)


def _stored_file(uri: str, access: HubAccess) -> DataFile:
    bucket = access.store()
    prefix, _, name = ((bucket and bucket.prefix_of(uri)) or "").rpartition("/")
    version = bucket and prefix and bucket.versions(prefix).get(name)
    if not (bucket and version):
        raise RefusedError(
            "dataset_not_found",
            f"{uri} is not a file in a folder of the configured store.",
            "Upload it there, as in <store>/datasets/chats.jsonl, and give that URI.",
        )

    def fetch(folder: Path) -> Path:
        bucket.download(prefix, name, folder / name, lambda done: None)
        return folder / name

    return DataFile(name, f"etag:{version}", fetch)


def _hub_files(finetune: Finetune, access: HubAccess) -> list[DataFile]:
    hub = HubSource(finetune.dataset, access, repo_type="dataset")
    try:
        found = hub.listing(finetune.dataset_revision).files
    except RefusedError as error:
        if error.code != "repo_not_found":
            raise
        raise RefusedError(
            "dataset_not_found",
            f"{finetune.dataset} is not a file or folder here, nor a Hub data set that can be "
            "read.",
            error.fix,
        ) from None
    fetch = partial(hub.fetch, progress=lambda done: None)
    files = (found[name] for name in chosen_names(found, finetune))
    return [DataFile(file.name, file.digest, partial(fetch, file), file.commit) for file in files]
