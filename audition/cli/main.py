"""The entry point: every way of ending becomes a message, one JSON document and an exit status."""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Sequence

import typer

from audition.base.errors import AuditionError, PermanentError, RefusedError, explain
from audition.base.redaction import redact
from audition.cli import completion
from audition.cli.commands import app
from audition.cli.interrupting import InterruptedByUser
from audition.cli.output import (
    EXIT_INTERRUPTED,
    exit_status,
    failure_document,
    print_json,
    print_problems,
)

_ANYWHERE = ("--json", "--verbose")
_GROUPS = ("channel", "config", "invites", "keys", "reward", "votes")


def main() -> None:
    if os.environ.get(completion.VARIABLE):
        sys.exit(completion.complete(app))
    # httpx imports a command line of its own, with all of rich, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Most of a command is imports, whose objects are no garbage, now or as Python exits.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    options = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    as_json, verbose = (flag in options for flag in _ANYWHERE)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    _log_to_stderr(verbose)
    try:
        with typer.main.get_command(app).make_context(
            "audition", _flags_last(arguments)
        ) as context:
            return int(context.command.invoke(context) or 0)
    except typer.Exit as stop:
        return stop.exit_code
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Exception, KeyboardInterrupt) as cause:
        if verbose:
            print(redact(traceback.format_exc()), file=sys.stderr)
        error = _explained(cause)
        print_problems(error.problems)
        if as_json:
            print_json(failure_document(error))
        return (
            EXIT_INTERRUPTED if isinstance(cause, KeyboardInterrupt) else exit_status(error.failure)
        )


def _flags_last(arguments: Sequence[str]) -> list[str]:
    """Move leading flags behind the command: `audition --json list` is `audition list --json`."""
    start = next((n for n, word in enumerate(arguments) if word not in _ANYWHERE), len(arguments))
    if start == len(arguments):
        return ["--help"]
    end = start + (2 if arguments[start] in _GROUPS else 1)
    if arguments[start] in _GROUPS and end > len(arguments):
        return [arguments[start], "--help"]
    return [*arguments[start:end], *arguments[:start], *arguments[end:]]


def _explained(cause: BaseException) -> AuditionError:
    if isinstance(cause, typer.TyperException):
        return RefusedError("usage", cause.format_message(), "See `audition --help`.")
    if isinstance(cause, InterruptedByUser):
        return cause.error
    if isinstance(cause, KeyboardInterrupt):
        return PermanentError(
            "interrupted",
            "Interrupted. If it had started a flow run, that goes on in the background.",
            "`audition list` shows where each submission stands.",
        )
    return explain(cause)


def _log_to_stderr(verbose: bool) -> None:
    logger = logging.getLogger("audition")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False
