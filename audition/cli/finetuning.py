"""The command that fine-tunes a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import audition
from audition.base.errors import PermanentError
from audition.cli import output
from audition.cli.cancelling import cancelling_run
from audition.cli.group import CommandGroup
from audition.cli.interrupting import cancelling
from audition.cli.options import FollowUps, Wait
from audition.cli.output import print_table, report, say

if TYPE_CHECKING:
    from audition.records.finetune import Finetuned
    from audition.records.rewards import Improvement

app = CommandGroup()


@app.verb()
def finetune(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A finetune file, YAML or JSON.")],
    resume: Annotated[
        str | None, typer.Option(metavar="NAME", help="Carry an unfinished fine-tune on.")
    ] = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
) -> int:
    """Fine-tune a model, and deploy the result if the file says `submit`."""
    client = audition.Client()
    result = started = client.finetune(file, follow_ups=follow_ups, resume=resume, wait=False)
    if wait:
        with cancelling("the fine-tune", lambda: _ending(client.cancel_finetune(started))):
            result = client.follow_finetune(started, say_progress)
    return report_training(client, result)


def report_training(client: "audition.Client", result: "Finetuned | Improvement") -> int:
    """Follow any deploy that a training has started, print both, and return the exit status."""
    from audition.cli.progress import showing_progress

    status = None
    if result.submission_id:
        with (
            cancelling_run(client, result.submission_id, "deploy"),
            showing_progress() as on_update,
        ):
            record = client.wait(result, on_update=on_update)
        result, status = result.model_copy(update={"error": record.error}), record.status
    rows = [*result.rows(), *([("status", status)] if status else [])]
    report(result.to_dict() | {"status": status}, lambda _: print_table(rows))
    if result.error:
        output.print_problems(result.error.problems or [result.error])
        return output.exit_status(result.error)
    return 0 if status in (None, "deployed") else output.EXIT_FAILED


def _ending(result: "Finetuned") -> PermanentError:
    """Say what Ctrl-C has left of a fine-tune."""
    if result.error:
        return PermanentError(result.error.code, result.error.message, result.error.fix)
    message = f"Interrupted, but the fine-tune {result.name} had just finished."
    return PermanentError("interrupted", message, "Its result is kept.")


def say_progress(line: str) -> None:
    say(f"  {line}", aside=True)
