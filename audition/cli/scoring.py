"""The commands that score and profile a deployed model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import audition
from audition.cli import output
from audition.cli.interrupting import cancelling
from audition.cli.options import Id, Json, Verbose
from audition.cli.output import print_json, say

if TYPE_CHECKING:
    from audition.records import Record

app = typer.Typer(rich_markup_mode=None)

Wait = Annotated[bool, typer.Option(help="Follow the run to its end.")]


@app.command()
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
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Score a deployed model, carrying on from the last time."""
    client, saying = audition.Client(), _saying("evaluate")
    with cancelling(lambda: client.cancel(submission_id, "evaluate")):
        record = client.evaluate(
            submission_id, samples, topics=topics, fresh=fresh, wait=wait, on_update=saying
        )
    return _outcome(record, "evaluate", output.print_scores, json)


@app.command()
def profile(
    submission_id: Id, wait: Wait = True, json: Json = False, verbose: Verbose = False
) -> int:
    """Measure the load that a deployed model holds."""
    client = audition.Client()
    with cancelling(lambda: client.cancel(submission_id, "profile")):
        record = client.profile(submission_id, wait=wait, on_update=_saying("profile"))
    return _outcome(record, "profile", output.print_profile, json)


@app.command()
def replies(
    submission_id: Id,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Only this topic's.")] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Print the replies behind a model's scores, lowest first."""
    judged = audition.Client().replies(submission_id, topic)
    if json:
        print_json(judged)
    elif judged:
        output.print_judged(judged)
    else:
        say(f"No replies yet. `audition evaluate {submission_id}` gets some.", aside=True)
    return 0


def _saying(flow: str) -> Callable[["Record"], None]:
    said = None

    def say_progress(record: "Record") -> None:
        nonlocal said
        if (run := record.follow_ups.get(flow)) and not run.has_ended and said != run.summary():
            say(f"  {(said := run.summary())}", aside=True)

    return say_progress


def _outcome(
    record: "Record", flow: str, print_results: Callable[["Record"], None], json: bool
) -> int:
    run = record.follow_ups[flow]
    if json:
        print_json(record)
    elif run.has_ended:
        print_results(record)
    else:
        say(f"The run is {run.state}. `audition show {record.submission_id}` follows it.")
    if run.error:
        output.print_problems(run.error.problems)
        return output.exit_status(run.error)
    if record.status != "deployed":
        say(f"{record.submission_id} is {record.status}: {record.history[-1].reason}", aside=True)
    return 0
