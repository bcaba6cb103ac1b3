"""The commands for votes, ratings and retirement."""

from pathlib import Path
from typing import Annotated

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli import views
from audition.cli.group import CommandGroup
from audition.cli.options import DryRun
from audition.cli.output import json_wanted, print_table, report, say

app = CommandGroup()
votes = CommandGroup("Import votes, take them back, or export them.")
app.add_typer(votes, name="votes")


@app.verb()
def leaderboard(
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """Print the ratings, best first."""
    if csv and json_wanted.get():
        raise RefusedError("usage", "--csv and --json were both given.", "Choose one.")
    standings = audition.Client().leaderboard()
    if csv:
        say(standings.csv().replace("\r\n", "\n").removesuffix("\n"))
    else:
        hint = "No model is deployed or rated. `audition votes import FILE` adds votes."
        report(standings, views.print_standings, if_empty=hint)


@app.verb()
def auto_deactivate(dry_run: DryRun = False) -> None:
    """Retire the proven losers now, as the schedule does."""
    report(audition.Client().auto_deactivate(dry_run=dry_run), views.print_decision)


@votes.verb("import")
def import_votes(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV or JSONL, with model_a, model_b and winner.")
    ],
) -> None:
    """Add a file's votes. A vote that is already here counts once."""
    counts = audition.Client().import_votes(file)
    report(counts, counts.summary())


@votes.verb("imports")
def list_imports() -> None:
    """List the imported files, with the votes that each adds to those before it."""
    header = ("id", "file", "votes", "rows", "imported")
    report(
        audition.Client().vote_imports(),
        lambda files: print_table([header, *(each.row() for each in files)]),
        if_empty="No votes are imported. `audition votes import FILE` adds some.",
    )


@votes.verb("unimport")
def unimport_votes(
    import_id: Annotated[str, typer.Argument(metavar="ID", help="From `audition votes imports`.")],
) -> None:
    """Take back an import. The votes that another import also holds stay."""
    removal = audition.Client().unimport_votes(import_id)
    report(removal, removal.summary())


@votes.verb("export")
def export_votes(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The JSONL file to write.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write the decided battles as preference pairs, to fine-tune on."""
    counts = audition.Client().export_votes(file, replace=replace)
    report(counts, counts.summary())
