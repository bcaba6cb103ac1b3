"""The table of how each architecture fares, in docs/reference/architectures.md."""

import re
from pathlib import Path

from tests.conformance.deploying import VERDICTS, Outcome

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "architectures.md"

_START, _END = "<!-- `make models-table` writes from here -->", "<!-- to here -->"
_HEAD = ["| Outcome | Why | Count | `model_type` |", "|---|---|---|---|"]


def read(page=PAGE):
    """Each architecture's outcome."""
    outcomes = {}
    for row in _parts(page)[1].strip().splitlines()[len(_HEAD) :]:
        verdict, reason, _, kinds = (cell.strip() for cell in row.strip("|").split("|"))
        outcomes |= dict.fromkeys(kinds.split(", "), Outcome(verdict, reason))
    return outcomes


def write(outcomes, page=PAGE):
    rows = []
    for outcome in sorted(
        {*outcomes.values()}, key=lambda o: (VERDICTS.index(o.verdict), o.reason)
    ):
        kinds = sorted(kind for kind, each in outcomes.items() if each == outcome)
        rows.append(f"| {outcome.verdict} | {outcome.reason} | {len(kinds)} | {', '.join(kinds)} |")
    before, _, after = _parts(page)
    page.write_text("\n".join((before + _START, "", *_HEAD, *rows, "", _END + after)))


def _parts(page):
    return re.split(f"{re.escape(_START)}|{re.escape(_END)}", page.read_text())
