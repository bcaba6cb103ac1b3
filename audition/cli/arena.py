"""The commands for votes, ratings and retirement."""

from pathlib import Path
from typing import Annotated

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli.options import Json, Verbose
from audition.cli.output import print_json, print_table, say

app = typer.Typer(rich_markup_mode=None)
votes = typer.Typer(rich_markup_mode=None, help="Import votes, take them back, or export them.")
app.add_typer(votes, name="votes")


@votes.command("import")
def import_votes(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV or JSONL, with model_a, model_b and winner.")
    ],
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Add a file's votes. A vote that is already here counts once."""
    counts = audition.Client().import_votes(file)
    print_json(counts) if json else say(counts.summary())
    return 0


@votes.command("imports")
def list_imports(json: Json = False, verbose: Verbose = False) -> int:
    """List the imported files, with the votes that each adds to those before it."""
    files = audition.Client().vote_imports()
    if json:
        print_json(files)
    elif files:
        print_table([("id", "file", "votes", "rows", "imported"), *(each.row() for each in files)])
    else:
        say("No votes are imported. `audition votes import FILE` adds some.", aside=True)
    return 0


@votes.command("unimport")
def unimport_votes(
    import_id: Annotated[str, typer.Argument(metavar="ID", help="From `audition votes imports`.")],
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Take back an import. The votes that another import also holds stay."""
    removal = audition.Client().unimport_votes(import_id)
    print_json(removal) if json else say(removal.summary())
    return 0


@votes.command("export")
def export_votes(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The JSONL file to write.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace FILE if it exists.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Write the decided battles as preference pairs, to fine-tune on."""
    counts = audition.Client().export_votes(file, replace=replace)
    print_json(counts) if json else say(counts.summary())
    return 0


@app.command()
def leaderboard(
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Print the ratings, best first."""
    if csv and json:
        raise RefusedError("usage", "--csv and --json were both given.", "Choose one.")
    standings = audition.Client().leaderboard()
    if json:
        print_json(standings)
    elif csv:
        say(standings.csv().replace("\r\n", "\n").removesuffix("\n"))
    elif standings:
        print_table(standings.rows())
        captions = {t: s.caption for each in standings for t, s in each.scores.items() if s.caption}
        for topic, caption in sorted(captions.items()):
            say(f"{topic}: {caption}", aside=True)
        if any((standing.group or 1) > 1 for standing in standings):
            say("No battle links the groups, so ratings compare only within one.", aside=True)
    else:
        say("No model is deployed or rated. `audition votes import FILE` adds votes.", aside=True)
    return 0


@app.command()
def auto_deactivate(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Retire the proven losers now, as the schedule does."""
    decision = audition.Client().auto_deactivate(dry_run=dry_run)
    if json:
        print_json(decision)
        return 0
    print_table(decision.rows())
    for note in decision.notes:
        say(note, aside=True)
    if not decision.actions:
        say("Nothing to retire or tear down.", aside=True)
    elif dry_run:
        say("This was a dry run: nothing was changed.", aside=True)
    return 0
