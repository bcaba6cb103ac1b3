import uuid

import pyarrow
import pytest
from pyarrow.parquet import write_table

from audition.base.errors import AuditionError, RefusedError
from audition.checkpoint.reading.source import HubAccess
from audition.storage import FolderStore
from audition.storage.folder import folder_of
from audition.storage.s3 import S3Store
from audition.training.base_model import check_base
from audition.training.data import preparing
from audition.training.data.files import chosen_names
from audition.training.data.retention import data_place
from audition.training.reading import read_finetune
from tests.support.hub import LoopbackHub
from tests.support.models import conversion, save, tiny
from tests.training.jobs import dialogues, jsonl


@pytest.fixture(scope="module")
def base(llama):
    return check_base(read_finetune({"base_model": llama, "dataset": "o/d"}), HubAccess())


@pytest.fixture
def prepare(tmp_path, llama, base):
    def prepare(dataset, access=None, on_rows=print, earlier=None, **fields):
        finetune = read_finetune({"base_model": llama, "dataset": dataset, **fields})
        place = data_place(FolderStore(tmp_path / "store"), uuid.uuid4().hex)
        access, scratch = access or HubAccess(), tmp_path / "scratch"
        return preparing.prepare(finetune, base, access, place, scratch, on_rows, earlier)

    return prepare


@pytest.fixture(scope="module")
def dataset_hub():
    """The Hub has data sets under addresses of their own, and answers as it does for models."""
    with LoopbackHub() as hub:

        class Handler(hub.RequestHandlerClass):
            def do_GET(self):
                if "/datasets/" not in self.path:
                    return self._send(404)
                path = self.path.replace("/api/datasets/", "/api/models/")
                self.path = path.removeprefix("/datasets")
                return super().do_GET()

        hub.RequestHandlerClass = Handler
        yield hub


def examples(prepared, name="train.arrow"):
    with pyarrow.ipc.open_stream(folder_of(prepared.uri) / name) as stream:
        return [tuple(ids) for ids in stream.read_all()["input_ids"].to_pylist()]


def test_data_is_prepared_again_as_it_was_unless_it_has_changed(tmp_path, prepare):
    path = jsonl(tmp_path / "rows.jsonl", dialogues(40))
    first = prepare(path)
    assert (first.rows, first.train_examples) == (40, 38)
    assert first.tokens == sum(map(len, examples(first)))
    again = prepare(path, earlier=first)
    for name in ("train.arrow", "held_out.arrow"):
        assert examples(again, name) == examples(first, name)
    path.write_text(path.read_text().replace("tea", "ale"))
    with pytest.raises(RefusedError, match=r"cannot_resume.*rows\.jsonl has changed"):
        prepare(path, earlier=first)
    assert not any((tmp_path / "scratch").iterdir())


def test_no_copy_of_a_held_out_row_is_trained_on(tmp_path, prepare):
    rows = [{**row, "id": copy} for copy in range(3) for row in dialogues(20)]
    prepared = prepare(jsonl(tmp_path / "rows.jsonl", rows), held_out_share=0.1)
    train, held_out = examples(prepared), examples(prepared, "held_out.arrow")
    assert (len(train), len(held_out), len(set(held_out))) == (42, 6, 6)
    assert not set(train) & set(held_out)


def test_examples_are_written_while_rows_are_still_being_read(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(preparing, "_TOKENS_PER_BATCH", 200)
    monkeypatch.setattr(preparing, "_ROWS_PER_REPORT", 20)
    sizes = []

    def on_rows(count):
        sizes.append(next(tmp_path.glob("scratch/*/train.arrow")).stat().st_size)

    prepared = prepare(jsonl(tmp_path / "rows.jsonl", dialogues(60)), on_rows=on_rows)
    assert 0 < sizes[0] < sizes[1] < sizes[2]
    assert len(examples(prepared)) == 57


def test_a_file_that_changes_meanwhile_is_refused(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(preparing, "_ROWS_PER_REPORT", 20)
    path = jsonl(tmp_path / "rows.jsonl", dialogues(20))
    with pytest.raises(AuditionError, match="source_changed"):
        prepare(path, on_rows=lambda count: jsonl(path, dialogues(21)))
    assert not (tmp_path / "store").exists()


def test_a_hub_data_set_is_read_by_split_and_again_at_the_same_commit(
    tmp_path, prepare, dataset_hub
):
    rows, token = list(dialogues(30)), "hf_" + "d" * 30
    (data := tmp_path / "repo" / "data").mkdir(parents=True)
    write_table(pyarrow.Table.from_pylist(rows[:20]), data / "train-00000-of-00002.parquet")
    write_table(pyarrow.Table.from_pylist(rows[20:]), data / "train-00001-of-00002.parquet")
    jsonl(data / "test.jsonl", [{"data": "never read"}])
    dataset_hub.publish("owner/chats", data.parent, token=token, gated=True)
    access = HubAccess(dataset_hub.url, token)

    dataset_hub.faults["owner/chats", "data/train-00001-of-00002.parquet"] = ["flip"]
    with pytest.raises(AuditionError, match="download_corrupt"):
        prepare("owner/chats", access)
    prepared = prepare("https://huggingface.co/datasets/owner/chats", access)
    assert examples(prepared) == examples(prepare(jsonl(tmp_path / "rows.jsonl", rows)))
    assert examples(prepared) == examples(prepare(data.parent))
    write_table(pyarrow.Table.from_pylist(rows[25:]), data / "train-00001-of-00002.parquet")
    dataset_hub.publish("owner/chats", data.parent, token=token, gated=True)
    assert prepare("owner/chats", access).rows == 25
    assert examples(prepare("owner/chats", access, earlier=prepared)) == examples(prepared)
    with pytest.raises(RefusedError, match="repo_gated"):
        prepare("owner/chats", HubAccess(dataset_hub.url, False))
    with pytest.raises(RefusedError, match="dataset_not_found"):
        prepare("owner/absent", access)
    with pytest.raises(RefusedError, match="revision_not_found"):
        prepare("owner/chats", access, dataset_revision="v9")


@pytest.mark.services
def test_a_data_set_may_lie_in_the_store(tmp_path, prepare, minio):
    store = S3Store(minio.client(), f"test-{uuid.uuid4().hex}", "root")
    store.put("datasets", path := jsonl(tmp_path / "rows.jsonl", dialogues(20)))
    access, uri = HubAccess(store=lambda: store), store.uri("datasets")
    assert examples(prepare(f"{uri}/rows.jsonl", access)) == examples(prepare(path))
    for absent in (f"{uri}/other.jsonl", "s3://elsewhere/datasets/rows.jsonl"):
        with pytest.raises(RefusedError, match="dataset_not_found"):
            prepare(absent, access)


@pytest.mark.parametrize(
    ("names", "fields", "expected"),
    [
        ("train_0.jsonl train_1.jsonl test.jsonl README.md", {}, "train_0.jsonl train_1.jsonl"),
        ("chats.json test.json dataset_info.json .cache/a.json", {}, "chats.json"),
        ("train.jsonl train.parquet", {}, "train.parquet"),
        ("train_sft-0.json train_gen-0.json", {"dataset_split": "train_sft"}, "train_sft-0.json"),
        ("en/train.json fr/train.json", {"dataset_subset": "fr"}, "fr/train.json"),
        ("en/train.json fr/train.json", {}, "file_ambiguous"),
        ("train_sft-0.json train_gen-0.json", {}, "dataset_not_found"),
        ("train.csv test.csv metadata.csv", {}, "train.csv"),
        ("chats.json chats.tsv", {}, "chats.json"),
        ("train.txt", {}, "dataset_not_found"),
    ],
)
def test_a_splits_files_are_told_by_their_names(names, fields, expected):
    finetune = read_finetune({"base_model": "o/m", "dataset": "o/d", **fields})
    try:
        found = " ".join(chosen_names(names.split(), finetune))
    except RefusedError as error:
        found = error.code
    assert found == expected


def test_all_that_is_wrong_with_a_base_is_said_at_once(tmp_path, llama):
    quantized = conversion(llama, tmp_path, "w8").write()
    (quantized / "chat_template.jinja").unlink()
    fields = {
        "formatter": "tokenizer",
        "max_length": 4096,
        "lora": {"target_modules": "q_proj, qv"},
    }
    with pytest.raises(RefusedError) as raised:
        check_base(
            read_finetune({"base_model": quantized, "dataset": "o/d", **fields}), HubAccess()
        )
    codes = {problem.code for problem in raised.value.problems}
    assert codes == {
        "base_unsupported",
        "invalid_field",
        "chat_template_missing",
        "context_exceeded",
    }


@pytest.mark.parametrize(
    ("objective", "labels", "code"),
    [("reward", 2, "base_unsupported"), ("sft", 1, "not_a_causal_model")],
)
def test_a_classifier_is_a_base_only_for_a_reward_with_one_label(tmp_path, objective, labels, code):
    fields = {"base_model": save(tiny(labels=labels), tmp_path), "objective": objective}
    with pytest.raises(RefusedError, match=code):
        check_base(read_finetune({**fields, "dataset": "o/d"}), HubAccess())
