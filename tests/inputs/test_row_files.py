"""Files of many rows, with training data as the example."""

import gzip
import json

import pytest

from audition.inputs import row_files
from audition.training.data.rows import read_rows

ROWS = [{"id": "1", "data": ["Café?", "Yes\u2028😀\n"]}, {"id": "2", "data": ["[a]", "```"]}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        b"".join(json.dumps(row).encode("utf-8-sig") + b"\n" for row in ROWS),
        f"```jsonl\n{LINES}```".encode(),
        gzip.compress(LINES.encode()),
        f"# By hand\n{LINES}".encode(),
        f"// By hand\n{json.dumps(ROWS)}".encode(),
        ARRAY.replace("\n", "\r\n").encode("utf-16"),
        f"\n```json\n{ARRAY}\n```\n".encode("utf-8-sig"),
        gzip.compress(ARRAY.encode()),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
        LINES.replace('"data": [', '"data": [\n').encode(),
        ARRAY.replace("\n]", ",\n  // No more [yet\n]").encode(),
    ],
    ids=range(14),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "rows.txt").write_bytes(content)
    assert [row for _, row in read_rows(path, path.name)] == ROWS


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_is_read_across_its_chunks(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(row_files, "_CHUNK", 7)
    monkeypatch.setattr(row_files, "MAX_ROW_LENGTH", 200)
    rows = [{**row, "score": float("inf"), "n": n} for n in range(20) for row in ROWS]
    (path := tmp_path / "rows").write_text(json.dumps(rows, indent=indent))
    assert list(read_rows(path, "it")) == [(f"Row {n} of it", r) for n, r in enumerate(rows, 1)]
