import gzip
import json

import pyarrow
import pytest
from pandas import DataFrame
from pyarrow.parquet import write_table

from audition.base.errors import RefusedError
from audition.training.data.first_pass import MAX_REPORTED, DataSummary, survey, usable_rows
from audition.training.data.row_formats import parse_row
from audition.training.data.rows import read_rows
from audition.training.reading import read_finetune
from tests.training.jobs import dialogues, jsonl

ROWS = [{"id": "1", "data": ["Café?", "Yes\u2028😀\n"]}, {"id": "2", "data": ["[a]", "```"]}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=2, ensure_ascii=False)


def surveyed(path, **fields):
    return survey(
        {path.name: path}, read_finetune({"base_model": "o/m", "dataset": path, **fields})
    )


@pytest.mark.parametrize(
    ("above", "options"),
    [
        ("", {}),
        ("", {"sep": "\t", "index": False}),
        ("\ufeffsep=;\r\nChats of March;;\r\n", {"sep": ";", "lineterminator": "\r\n"}),
    ],
)
@pytest.mark.parametrize(
    "row",
    [
        {"Instruction": 'Say "hi", é', "input": None, "output": "```py\n# 1\n\n```"},
        {"prompt": "Hi", "response": 42, "history": [["It's", "so"]]},
        {"messages": [{"role": "user", "content": "It's"}, {"role": "assistant", "content": "so"}]},
        {"prompt": [{"role": "user", "content": "Hi"}], "chosen": "Yes", "rejected": "No"},
        {"id": 1, "data": ["It's", "so"]},
    ],
)
def test_a_table_that_pandas_wrote_means_what_its_rows_did(tmp_path, row, above, options):
    (path := tmp_path / "rows").write_bytes((above + DataFrame([row]).to_csv(**options)).encode())
    ((_, cells),) = read_rows(path, "it")
    assert parse_row(cells, "sft") == parse_row(row, "sft") is not None


def test_parquet_reads_the_same(tmp_path):
    write_table(pyarrow.Table.from_pylist(ROWS), path := tmp_path / "rows.parquet")
    assert list(read_rows(path, "it")) == [("Row 1 of it", ROWS[0]), ("Row 2 of it", ROWS[1])]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (ARRAY[:-30].encode(), "Row 2 of rows is not JSON"),
        (ARRAY.encode("cp1252", "replace"), "Row 1 of rows has bytes that are not UTF-8"),
        (LINES.encode("cp1252", "replace"), "Line 1 of rows has bytes that are not UTF-8"),
        (gzip.compress(LINES.encode())[:-12], "damaged or cut off"),
        (b"PAR1 and no more", "damaged or cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (ARRAY[:-1].encode(), "Row 3 of rows is not JSON, or is cut off"),
        (b"left,right\n1,Hi\n", "Line 1 of rows is not a JSON object, nor a header"),
        (b"prompt,completion\nHi,Yes, you\n", "Line 2 of rows has more cells"),
        (b'prompt,completion\nHi,"Yes\n', "Line 2 of rows is not CSV"),
        (b"prompt,completion,Prompt\n", "does not name prompt exactly once"),
        (b"prompt,completion\nCaf\xe9,Yes\n", "Line 2 of rows has bytes that are not UTF-8"),
        (b"prompt,completion,label\nHi,No,FALSE\n", "Left out 1 rows .* `label: false`"),
        (b"", "has 0 rows"),
        (LINES.split("\n")[0].encode() + b"\n" + LINES.split("\n")[0].encode(), "not copies"),
    ],
    ids=range(15),
)
def test_a_file_that_cannot_be_used_is_refused_with_the_reason(tmp_path, content, said):
    (path := tmp_path / "rows").write_bytes(content)
    with pytest.raises(RefusedError, match=said):
        surveyed(path)


def test_faulty_rows_are_listed_by_line_and_counted_or_left_out(tmp_path):
    rows = [*dialogues(10), *[{"data": 3}] * 30, {"data": ["Nobody answers."]}]
    path = jsonl(tmp_path / "rows.jsonl", rows)
    with pytest.raises(RefusedError) as raised:
        surveyed(path)
    *listed, total = (problem.message for problem in raised.value.problems)
    assert [m.split()[1] for m in listed] == [str(n) for n in range(11, 11 + MAX_REPORTED)]
    assert "30 of 41 rows" in total
    faulty, idle = surveyed(path, skip_bad_rows=True).notes()
    assert "30 faulty rows. The first: Line 11 of rows.jsonl" in faulty
    assert "1 rows with no reply" in idle


def test_the_held_out_rows_follow_the_share_the_limit_and_the_seed_but_not_the_order(tmp_path):
    path = jsonl(tmp_path / "rows.jsonl", dialogues(200))
    backwards = jsonl(tmp_path / "backwards.jsonl", list(dialogues(200))[::-1])
    assert len(surveyed(path).held_out) == 10
    assert len(surveyed(path, held_out_share=0.5, max_held_out=30).held_out) == 30
    assert (
        surveyed(path).held_out == surveyed(backwards).held_out != surveyed(path, seed=1).held_out
    )


def test_copies_of_a_dialogue_are_held_out_together_however_they_are_marked(tmp_path):
    def marked(*weights):
        turns = [{"from": "gpt", "value": "Yes", "weight": weight} for weight in weights]
        return {"conversations": [t for turn in turns for t in (asked, turn)]}

    asked = {"from": "human", "value": "Hi"}
    alpaca = {"history": [["Hi", "Yes"]], "instruction": "Hi", "output": "Yes"}
    path = jsonl(tmp_path / "rows.jsonl", [marked(0, 1), marked(1, 0), alpaca, marked(1)])
    finetune = read_finetune({"base_model": "o/m", "dataset": path})
    digests, rows = zip(*usable_rows({"it": path}, finetune, DataSummary()), strict=True)
    assert [row.learnt for row in rows] == [(3,), (1,), (1, 3), (1,)]
    assert digests[0] == digests[1] == digests[2] != digests[3]
