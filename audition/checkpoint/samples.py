"""The chat text that quantization is calibrated on, and the held-out text that it is judged on."""

import json
from pathlib import Path

from audition.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Conversation, Renderer
from audition.submission import Formatter
from audition.submission.text import read_text

MAX_CALIBRATION_BYTES = 8 << 20

_SHIPPED = Path(__file__).with_name("conversations")


def calibration_texts(operators_file: str | None, renderer: Renderer) -> list[str]:
    path = Path(operators_file).expanduser() if operators_file else _SHIPPED / "calibration.jsonl"
    try:
        return _rendered(path, renderer)
    except RefusedError as error:
        if error.code.startswith("chat_template"):
            raise
        raise RefusedError(
            "calibration_invalid",
            f"The operator's calibration file cannot be used. {error.message}",
            f"{error.fix} Or clear calibration_file in the policy block.",
        ) from None


def held_out_texts() -> list[str]:
    # One formatter for all: an artifact, and so its measurement, is shared between submissions.
    return _rendered(_SHIPPED / "held_out.jsonl", Renderer.of(Formatter(), None))


def _rendered(path: Path, renderer: Renderer) -> list[str]:
    fix = "Put one chat request on each line, as JSON."
    texts = []
    lines = read_text(path, MAX_CALIBRATION_BYTES).split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            request = ChatRequest.from_file(json.loads(line))
        except (ValueError, RecursionError, RefusedError) as error:
            reason = (
                error.message if isinstance(error, RefusedError) else "It is not one JSON object."
            )
            raise RefusedError(
                "file_malformed", f"Line {number} of {path}: {reason}", fix
            ) from None
        texts.append(renderer.render(Conversation.of(request)))
    if not texts:
        raise RefusedError("file_malformed", f"{path} is empty.", fix)
    return texts
