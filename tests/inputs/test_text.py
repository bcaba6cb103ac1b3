import io

import pytest

from audition.base.errors import RefusedError
from audition.inputs.text import decode_stream, decode_text, opened

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
# Short texts with one unusual letter are where statistical detectors guess wrong.
TEXTS = ["name: Café\n", '{"a": "ü"}', "m: Ł", "x: +AGE- ~{ab~}", "a: \xa0b", '{"a": "😀日本"}']


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_unicode_encoding_gives_the_text_that_was_saved(encoding):
    for text in TEXTS:
        data = text.encode(encoding)
        assert decode_text(data, "it") == text
        assert decode_stream(io.BufferedReader(io.BytesIO(data)), "strict").read() == text


def test_decoding_keeps_line_endings():
    assert decode_text(b"a\r\nb\r", "it") == "a\r\nb\r"


@pytest.mark.parametrize("data", ["a\nCafé".encode("cp1252"), b"a\n\x89PNG\r\n\x1a\n"])
def test_a_code_page_or_a_binary_file_is_refused_by_its_line(data):
    with pytest.raises(RefusedError, match=r"file_encoding.*Line 2 of it .*Save the file as UTF-8"):
        decode_text(data, "it")


def test_a_folder_cannot_be_opened(tmp_path):
    with pytest.raises(RefusedError, match=r"file_unreadable.*read it:"), opened(tmp_path, "it"):
        pass
