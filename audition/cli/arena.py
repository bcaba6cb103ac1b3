"""The commands for battles, ratings and retirement."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli import completion, views, votes
from audition.cli.changes import parse_changes
from audition.cli.group import CommandGroup
from audition.cli.options import CharacterCard, DryRun, Id
from audition.cli.output import json_wanted, report, say
from audition.cli.several import resolved

if TYPE_CHECKING:
    from audition.records.arena import Winner

app = CommandGroup()
app.add_typer(votes.app, name="votes")


@app.verb()
def battle(
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="What the user says.")
    ] = None,
    request: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A chat request, or OpenAI's field `messages`, as JSON or YAML."
        ),
    ] = None,
    character: CharacterCard = None,
    user: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Who will vote. A gateway requires it; otherwise it is your login."
        ),
    ] = None,
) -> None:
    """Get two anonymous models' replies, to vote on."""
    if message is None and request is None:
        raise RefusedError("usage", "There is nothing to reply to.", "Give MESSAGE or --request.")
    fields: dict[str, Any] = {} if user is None else {"user_id": user}
    opened = audition.Client().battle(message, request=request, character=character, **fields)
    report(opened, views.print_battle)


@app.verb()
def vote(
    battle_id: Annotated[str, typer.Argument(metavar="BATTLE", help="From `audition battle`.")],
    winner: Annotated[str, typer.Argument(metavar="WINNER", help="a, b or tie.")],
) -> None:
    """Vote on a battle, and see which models replied."""
    decided = audition.Client().vote(battle_id, cast("Winner", winner.lower()))
    report(decided, views.print_battle)


@app.verb()
def leaderboard(
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    style_control: Annotated[
        bool, typer.Option("--style-control", help="Allow for the replies' length and Markdown.")
    ] = False,
) -> None:
    """Print the ratings, best first."""
    from audition.base.processes import lasting_objects

    if csv and json_wanted.get():
        raise RefusedError("usage", "--csv and --json were both given.", "Choose one.")
    with lasting_objects():
        standings = audition.Client().leaderboard(style_control, with_replies=json_wanted.get())
    if csv:
        say(standings.csv().replace("\r\n", "\n").removesuffix("\n"))
    else:
        hint = "No model is deployed or rated. `audition votes import FILE` adds votes."
        report(standings, views.print_standings, if_empty=hint)


@app.verb()
def head_to_head(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID...]",
            help="Up to 16 models, as the leaderboard names them. Left out: the top 8.",
            autocompletion=completion.submission_ids,
        ),
    ] = None,
) -> None:
    """Print how models have fared against each other."""
    hint = "There is no pair to compare. It takes two models on the leaderboard."
    report(audition.Client().head_to_head(ids or []), views.print_head_to_head, if_empty=hint)


@app.verb()
def rating_history(name: Id) -> None:
    """Print a model's rating over time."""
    client = audition.Client()
    (submission_id,) = resolved(client, [name])
    hint = f"{submission_id} has had no vote that counts."
    report(client.rating_history(submission_id), views.print_rating_history, if_empty=hint)


@app.verb()
def auto_deactivate(
    dry_run: DryRun = False,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="With --dry-run: try a retirement setting, without saving it. It can be repeated.",
        ),
    ] = None,
) -> None:
    """Retire proven losers and promote proven challengers now, as the schedule does.

    A dry run also says why each other model stays.
    """
    decision = audition.Client().auto_deactivate(dry_run, parse_changes(changes))
    report(decision, views.print_decision)
