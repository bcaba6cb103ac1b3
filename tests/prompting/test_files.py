import json

import pytest

from audition.base.errors import RefusedError
from audition.prompting.files import read_requests

REQUESTS = [{"memory": "Café\u2028"}, {"memory": "[#]"}]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)


@pytest.mark.parametrize(
    "content", [LINES, f"// Mine\n{LINES}", json.dumps(REQUESTS), json.dumps(REQUESTS, indent=2)]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_requests_read_the_same_however_they_were_saved(tmp_path, content, encoding):
    (path := tmp_path / "chats").write_text(content, encoding)
    assert [request.given() for request in read_requests(path)] == REQUESTS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (LINES + '{"memory": "",}', "Line 3 .* no comma before }"),
        (json.dumps([*REQUESTS, {"memmory": ""}]), "Row 3 .* `memmory`"),
        ("memory\nKind.\n", "Line 1 .* not one JSON object"),
        ("[]", "is empty"),
    ],
)
def test_a_bad_request_is_named(tmp_path, content, said):
    (path := tmp_path / "chats").write_text(content, "utf-8")
    with pytest.raises(RefusedError, match=f"file_malformed.*{said}"):
        read_requests(path)
