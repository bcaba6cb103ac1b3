"""The commands that check an installation, and repair it."""

from typing import Annotated

import typer

import audition
from audition.cli.options import Json, Verbose
from audition.cli.output import EXIT_FAILED, print_json, print_problems, print_table, say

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
