"""What the CLI prints. Text from users and models is never read as markup or terminal codes."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from audition.base.errors import Failure, Problem

if TYPE_CHECKING:
    from audition.prompting.chat import Reply
    from audition.records import CheckReport, JudgedReply, Record

EXIT_FAILED, EXIT_REFUSED, EXIT_INTERRUPTED = 1, 2, 130

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def exit_status(failure: Failure) -> int:
    return EXIT_REFUSED if failure.kind == "refused" else EXIT_FAILED


def say(text: str = "", *, aside: bool = False) -> None:
    """Print to stdout, or for an aside to stderr, with control characters spelt out."""
    stream = sys.stderr if aside else sys.stdout
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def print_json(document: Any) -> None:
    # With an indent, the encoder is several times slower, and nobody reads so long a list by eye.
    indent = None if isinstance(document, list) and len(document) > 200 else 2
    print(json.dumps(document, indent=indent, default=lambda record: record.to_dict()), flush=True)


def print_problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        say(f"error [{problem.code}]: {problem.message}\n  fix: {problem.fix}", aside=True)


def print_table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Columns padded to their widest cell. Nothing is wrapped or cut, so ids can be copied."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_record(record: "Record", *, with_stages: bool = True) -> None:
    fields = [
        (label, text) for label, text in record.summary().items() if label not in ("error", "fix")
    ]
    print_table([*fields, *(("note", note) for note in record.notes)])
    if with_stages and record.stages:
        say("stages")
        print_table(((s.name, f"{s.seconds:6.1f} s", s.remarks()) for s in record.stages), "  ")
    _print_levels(record)
    _print_lowest(record)
    if record.error:
        print_problems(record.error.problems)


def print_scores(record: "Record") -> None:
    print_table((topic, score.summary()) for topic, score in record.scores.items())
    _print_lowest(record)


def print_profile(record: "Record") -> None:
    if record.profile:
        say(record.profile.summary())
    _print_levels(record)


def print_judged(replies: Iterable["JudgedReply"], indent: str = "") -> None:
    for reply in replies:
        say(textwrap.indent(str(reply), indent))


def _print_levels(record: "Record") -> None:
    if record.profile:
        say("load")
        print_table(record.profile.rows(), "  ")


def _print_lowest(record: "Record") -> None:
    if lowest := [reply for score in record.scores.values() for reply in score.lowest[:1]]:
        say(f"lowest-scoring replies (`audition replies {record.submission_id}` has them all)")
        print_judged(lowest, "  ")


def print_check(report: "CheckReport") -> None:
    from audition.records import human_bytes
    from audition.records.submission import prompting_summary

    rows = [("note", note) for note in report.notes]
    if report.ok and report.submission and (estimate := report.estimate):
        params = report.submission.generation_params
        share = f"{report.quantized_share or 0:.0%} of the parameters"
        rows = [
            ("ok", report.submission.model_repo),
            *prompting_summary(report.submission).items(),
            ("quantization", f"{report.submission.quantization}, {share}"),
            ("tokens", f"{params.input_tokens} in, {params.output_tokens} out"),
            ("download", human_bytes(estimate.download_bytes)),
            ("stored", human_bytes(estimate.stored_bytes)),
            ("GPUs", report.placement.summary())
            if report.placement
            else ("memory", f"about {human_bytes(estimate.serving_bytes)} to serve on a CPU"),
            *rows,
        ]
    print_table(rows)
    print_problems(report.problems)


def print_reply(reply: "Reply", bot_name: str, *, with_candidates: bool) -> None:
    say(f"{bot_name}: {reply.model_output.strip()}")
    if with_candidates:
        say("\nCandidates, best first:")
        print_table((f"{c.score:8.3f}", repr(c.text.strip())) for c in reply.candidates)
