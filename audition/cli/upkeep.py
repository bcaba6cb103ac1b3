"""The commands that check an installation, repair it, and stop its runs."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

import audition
from audition.cli.options import Json, Verbose
from audition.cli.output import EXIT_FAILED, print_json, print_problems, print_table, say

if TYPE_CHECKING:
    from audition.records import Cancellable, Record
    from audition.records.finetune import Finetuned

app = typer.Typer(rich_markup_mode=None)


@app.command()
def reconcile(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow the deploys and teardowns it starts.")] = True,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Repair what a crash has left, as the schedule does."""
    outcome = audition.Client().reconcile(dry_run=dry_run, wait=wait)
    print_json(outcome) if json else print_table(outcome.rows())
    for note in outcome.notes:
        say(note, aside=True)
    for repair in outcome.failed:
        say(f"Could not {repair.action} {repair.target}.", aside=True)
        print_problems(repair.error.problems if repair.error else ())
    if not (outcome.actions or outcome.failed):
        say("Nothing to repair.", aside=True)
    elif dry_run:
        say("This was a dry run: nothing was changed.", aside=True)
    return EXIT_FAILED if outcome.failed else 0


@app.command()
def cancel(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A submission's id, or a fine-tune's name or run.")
    ],
    flow: Annotated[str, typer.Option(help="deploy, evaluate, profile or finetune.")] = "deploy",
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Stop a deploy, a follow-up or a fine-tune."""
    client = audition.Client()
    result: Finetuned | Record
    if flow == "finetune":
        result = client.cancel_finetune(name)
        error = result.error
    else:
        result = client.cancel(name, cast("Cancellable", flow))
        run = result if flow == "deploy" else result.follow_ups.get(flow)
        error = run.error if run else None
    if json:
        print_json(result)
    elif error and error.code == "cancelled":
        say(f"The {flow} of {name} is cancelled. {error.fix}")
    else:
        say(f"{name} has no {flow} under way.")
    return 0


@app.command()
def doctor(json: Json = False, verbose: Verbose = False) -> int:
    """Check each configured service, and say what to fix."""
    diagnosis = audition.Client().doctor()
    if json:
        print_json(diagnosis)
    else:
        print_table(diagnosis.rows())
        for finding in (each for each in diagnosis.checks if not each.ok):
            say(f"fix for {finding.part} [{finding.code}]: {finding.fix}")
    return 0 if diagnosis.ok else EXIT_FAILED
