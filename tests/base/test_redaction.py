import subprocess
import sys

import pytest

from audition.base.errors import PermanentError
from audition.base.redaction import redact
from audition.checkpoint.reading.source import HubAccess

LOGGING = """
import logging
from audition.base.redaction import redact_logs
logging.basicConfig()
redact_logs()
try:
    try:
        raise OSError("GET https://cdn.example/f?Signature=" + "sig" * 3)
    except OSError as cause:
        raise ValueError("it failed") from cause
except ValueError:
    logging.getLogger("a.library").exception("With %s, %d%% done", "hf_" + "x" * 34, 5)
"""


def test_an_error_loses_the_keys_of_the_gateway_the_hub_and_the_store(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the/stores+key")
    HubAccess.of(None, " a-mirrors-token ")
    text = f"the/stores+key a-mirrors-token aud_{'0' * 12}_{'f' * 64} /svc_{'e' * 40}/chat"
    assert PermanentError("a", text, "").message == "[redacted] " * 3 + "/[redacted]/chat"


@pytest.mark.parametrize(
    ("variable", "value", "text", "expected"),
    [
        ("HF_TOKEN", "hunter2", "Bearer%20hunter2.", "Bearer%20[redacted]."),
        ("AWS_SECRET_ACCESS_KEY", "red", "key=red, but not tired", "key=[redacted], but not tired"),
        ("PREFECT_API_AUTH_STRING", "admin:pw", "pw or YWRtaW46cHc=", "[redacted] or [redacted]"),
        ("AUDITION_DATABASE_URL", "postgresql://u:p%40ss@h/d", "bad: p@ss", "bad: [redacted]"),
    ],
)
def test_a_secret_is_hidden_however_short(monkeypatch, variable, value, text, expected):
    monkeypatch.setenv(variable, value)
    assert redact(text) == redact(expected) == expected


def test_any_librarys_log_lines_and_tracebacks_are_redacted():
    said = subprocess.run([sys.executable, "-c", LOGGING], capture_output=True, text=True).stderr
    assert "With [redacted], 5% done" in said
    assert "OSError: GET https://cdn.example/f?[redacted]" in said
    assert "sigsigsig" not in said
