"""The commands that show submissions, and chat with them."""

from pathlib import Path
from typing import Annotated

import typer

import audition
from audition.cli import views
from audition.cli.group import CommandGroup
from audition.cli.options import Id
from audition.cli.output import json_wanted, report

app = CommandGroup()


@app.verb("list")
def list_submissions(
    status: Annotated[str | None, typer.Option(help="Only those in this status.")] = None,
    developer: Annotated[str | None, typer.Option(help="Only this developer's.")] = None,
    error: Annotated[
        str | None, typer.Option(metavar="CODE", help="Only those that failed with this code.")
    ] = None,
) -> None:
    """List the submissions, oldest first."""
    from audition.base.processes import lasting_objects

    with lasting_objects():
        records = audition.Client().list(status, developer, error)
        report(records, views.print_records, if_empty="No submissions.")


@app.verb()
def show(submission_id: Id) -> None:
    """Show a submission's record."""
    report(audition.Client().show(submission_id), views.print_record)


@app.verb()
def logs(submission_id: Id) -> None:
    """Print a submission's log."""
    report(audition.Client().logs(submission_id), views.print_log)


@app.verb()
def chat(
    submission_id: Id,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="What the user says.")
    ] = None,
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A chat request, as JSON or YAML.")
    ] = None,
    memory: Annotated[str | None, typer.Option(help="The bot's persona.")] = None,
    bot_name: Annotated[str | None, typer.Option(help="The bot's name.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed repeats a reply.")] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Carry on from --request, line by line.")
    ] = False,
) -> None:
    """Get a model's reply with its ranked candidates, or hold a conversation.

    With no message and no --request, it chats line by line, and --json prints a list of replies.
    """
    from audition.cli.conversation import converse
    from audition.inputs.document import read_fields
    from audition.prompting.chat import ChatRequest

    options = {"memory": memory, "bot_name": bot_name, "seed": seed}
    given = {name: value for name, value in options.items() if value is not None}
    opening = ChatRequest.checked((read_fields(request) if request else {}) | given)
    if message is not None:
        opening = opening.followed_by(opening.user_name, message)
    if interactive or (message is None and request is None):
        replies = converse(audition.Client(), submission_id, opening, quiet=json_wanted.get())
        report(replies, lambda _: None)  # The conversation has printed each as it came.
    else:
        reply = audition.Client().chat(submission_id, request=opening)
        report(reply, lambda _: views.print_reply(reply, opening.bot_name, with_candidates=True))
