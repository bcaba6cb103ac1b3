"""Turns a data set into tokens in the store, a row at a time."""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from audition.base.errors import PermanentError, RefusedError
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Plain
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.storage.place import StorePlace
from audition.submission.location import is_folder
from audition.training.base_model import fetch_vocabulary
from audition.training.data.files import DataFile, data_files
from audition.training.data.first_pass import DataSummary, survey, usable_rows
from audition.training.data.tokenizing import Example, ExampleEncoder
from audition.training.settings import Finetune
from audition.training.spec import PinnedBase, PreparedData

TRAIN_FILE, HELD_OUT_FILE = "train.arrow", "held_out.arrow"

# Part of the key. Raising it keeps every unfinished fine-tune from being resumed.
_VERSION = 1
_DECIDING_FIELDS = {
    "objective",
    "formatter",
    "held_out_share",
    "max_held_out",
    "skip_bad_rows",
    "seed",
}
_TOKENS_PER_BATCH = 1 << 18
_ROWS_PER_REPORT = 1000
_TOKENIZER = ".tokenizer"  # No file of a data set has a name that starts with a dot.


class Preparation(Plain):
    """A data set that is ready to be tokenized, with no network and no store."""

    finetune: Finetune
    base: PinnedBase
    key: str
    uri: str
    commit: str | None
    paths: dict[str, Path]
    """The data set's files, by their names in it."""
    folder: Path
    """Holds the tokenizer, and takes the examples."""


def prepare(
    finetune: Finetune,
    base: PinnedBase,
    access: HubAccess,
    place: StorePlace,
    scratch: Path,
    on_rows: Callable[[int], None] = lambda count: None,
    earlier: PreparedData | None = None,
    *,
    in_job: Callable[[Preparation], PreparedData] | None = None,
) -> PreparedData:
    """Tokenize the data set, here or through `in_job`, and publish it at `place`.

    A resumed run gives its `earlier` data, and is refused if the result would differ from that.
    """
    finetune = finetune.resolved(base.formatter)
    if earlier and earlier.commit:
        finetune = finetune.model_copy(update={"dataset_revision": earlier.commit})
    files = data_files(finetune, access)
    key = _key(finetune, base, files)
    if earlier and earlier.key != key:
        raise _not_the_same(f"{finetune.dataset} has changed since this fine-tune began.")
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch, prefix="preparing-") as name:
        folder = Path(name)
        fetch_vocabulary(base, access, folder / _TOKENIZER)
        preparation = Preparation(
            finetune=finetune,
            base=base,
            key=key,
            uri=place.uri,
            commit=files[0].commit,
            paths={file.name: file.fetch(folder) for file in files},
            folder=folder,
        )
        prepared = in_job(preparation) if in_job else tokenize(preparation, on_rows)
        files_now = data_files(finetune, access) if is_folder(finetune.dataset) else files
        if _key(finetune, base, files_now) != key:
            raise PermanentError(
                "source_changed",
                f"{finetune.dataset} was changed while it was being prepared.",
                "Let it be written completely, then start again.",
            )
        if earlier and earlier.train_examples != prepared.train_examples:
            raise _not_the_same(f"{finetune.dataset} no longer gives the same examples.")
        place.publish([folder / TRAIN_FILE, folder / HELD_OUT_FILE], key, "data")
    return prepared


def tokenize(preparation: Preparation, on_rows: Callable[[int], None]) -> PreparedData:
    """Check every row, then write the examples into the preparation's folder."""
    finetune, base, folder = preparation.finetune, preparation.base, preparation.folder
    found = survey(preparation.paths, finetune)
    vocabulary = Vocabulary.load(folder / _TOKENIZER)
    renderer = Renderer.of(finetune.chosen_formatter(base.formatter), vocabulary.chat_template)
    encoder = ExampleEncoder(finetune.objective, renderer, vocabulary, base.max_length)
    train, held_out = _encode(preparation.paths, finetune, found, encoder, folder, on_rows)
    return PreparedData(
        key=preparation.key,
        uri=preparation.uri,
        commit=preparation.commit,
        rows=found.rows,
        train_examples=train.count,
        held_out_examples=held_out.count,
        tokens=train.tokens,
        stored_bytes=train.path.stat().st_size + held_out.path.stat().st_size,
        notes=[*found.notes(), *_cut_note(encoder)],
    )


def _not_the_same(message: str) -> RefusedError:
    return RefusedError(
        "cannot_resume",
        f"{message} Its checkpoints depend on the data.",
        "Put back the data that it began with, or leave `resume` out to start afresh.",
    )


class _ExampleFile:
    """Writes examples in batches to an Arrow stream, which the trainer maps into memory."""

    def __init__(self, path: Path) -> None:
        self.path, self.count, self.tokens = path, 0, 0
        self._waiting: list[Example] = []
        self._written_tokens = 0
        self._writer: Any = None

    def add(self, example: Example) -> None:
        self._waiting.append(example)
        self.count += 1
        self.tokens += sum(len(ids) for name, ids in example.items() if name.endswith("_ids"))
        if self.tokens - self._written_tokens >= _TOKENS_PER_BATCH:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()

    def _flush(self) -> None:
        import pyarrow as pa

        if not self._waiting:
            return
        schema = pa.schema(
            (name, pa.list_(pa.int32() if name.endswith("_ids") else pa.bool_()))
            for name in self._waiting[0]
        )
        self._writer = self._writer or pa.ipc.new_stream(str(self.path), schema)
        self._writer.write_batch(pa.RecordBatch.from_pylist(self._waiting, schema))
        self._waiting, self._written_tokens = [], self.tokens


def _encode(
    paths: Mapping[str, Path],
    finetune: Finetune,
    found: DataSummary,
    encoder: ExampleEncoder,
    folder: Path,
    on_rows: Callable[[int], None],
) -> tuple[_ExampleFile, _ExampleFile]:
    unseen = set(found.held_out)
    with (
        closing(_ExampleFile(folder / TRAIN_FILE)) as train,
        closing(_ExampleFile(folder / HELD_OUT_FILE)) as held_out,
    ):
        for count, (digest, row) in enumerate(usable_rows(paths, finetune, DataSummary()), 1):
            if digest in unseen or digest not in found.held_out:
                for example in encoder.examples(row):
                    (held_out if digest in unseen else train).add(example)
                unseen.discard(digest)
            if count % _ROWS_PER_REPORT == 0:
                on_rows(count)
    return train, held_out


def _cut_note(encoder: ExampleEncoder) -> list[str]:
    note = f"Cut the end off {encoder.cut_replies:,} replies, to fit {encoder.max_length} tokens."
    return [note] if encoder.cut_replies else []


def _key(finetune: Finetune, base: PinnedBase, files: list[DataFile]) -> str:
    identity = (
        _VERSION,
        [file.digest for file in files],
        finetune.model_dump_json(include=_DECIDING_FIELDS),
        sorted((file.name, file.digest) for file in base.side_files),
        base.max_length,
    )
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
