"""The commands that score and profile a deployed model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import audition
from audition.cli import output, views
from audition.cli.group import CommandGroup
from audition.cli.interrupting import cancelling
from audition.cli.options import Id, Wait
from audition.cli.output import report, say

if TYPE_CHECKING:
    from audition.records import Record

app = CommandGroup()


@app.verb()
def evaluate(
    submission_id: Id,
    samples: Annotated[
        int | None, typer.Option(help="Replies for each score, up to its whole set.")
    ] = None,
    topics: Annotated[
        list[str] | None, typer.Option("--topic", metavar="NAME", help="Only this. Repeatable.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Drop the saved replies first.")] = False,
    wait: Wait = True,
) -> int:
    """Score a deployed model, carrying on from the last time."""
    client, on_update = audition.Client(), _progress_printer("evaluate")
    with cancelling(lambda: client.cancel(submission_id, "evaluate")):
        record = client.evaluate(
            submission_id, samples, topics=topics, fresh=fresh, wait=wait, on_update=on_update
        )
    return _outcome(record, "evaluate", views.print_scores)


@app.verb()
def profile(submission_id: Id, wait: Wait = True) -> int:
    """Measure the load that a deployed model holds."""
    client = audition.Client()
    with cancelling(lambda: client.cancel(submission_id, "profile")):
        record = client.profile(submission_id, wait=wait, on_update=_progress_printer("profile"))
    return _outcome(record, "profile", views.print_profile)


@app.verb()
def replies(
    submission_id: Id,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Only this topic's.")] = None,
) -> None:
    """Print the replies behind a model's scores, lowest first."""
    hint = f"No replies yet. `audition evaluate {submission_id}` gets some."
    report(audition.Client().replies(submission_id, topic), views.print_judged, if_empty=hint)


def _progress_printer(flow: str) -> Callable[["Record"], None]:
    said = None

    def say_progress(record: "Record") -> None:
        nonlocal said
        run = record.follow_ups.get(flow)
        if run and not run.has_ended and said != run.summary():
            said = run.summary()
            say(f"  {said}", aside=True)

    return say_progress


def _outcome(record: "Record", flow: str, print_results: Callable[["Record"], None]) -> int:
    run = record.follow_ups[flow]
    unfinished = f"The run is {run.state}. `audition show {record.submission_id}` follows it."
    report(record, print_results if run.has_ended else unfinished)
    if run.error:
        output.print_problems(run.error.problems)
        return output.exit_status(run.error)
    if record.status != "deployed":
        say(f"{record.submission_id} is {record.status}: {record.history[-1].reason}", aside=True)
    return 0
