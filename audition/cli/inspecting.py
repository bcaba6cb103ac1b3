"""The commands that show submissions, and chat with them."""

from typing import Annotated, Any

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli import completion, views
from audition.cli.group import CommandGroup
from audition.cli.options import CHARACTER_HELP, CharacterCard, Id, Ids, Request
from audition.cli.output import exit_status, json_wanted, report
from audition.cli.several import CommandResult, for_each, resolved

app = CommandGroup()

Seed = Annotated[int | None, typer.Option(help="The same seed repeats a reply.")]


@app.verb("list")
def list_submissions(
    status: Annotated[
        str | None,
        typer.Option(help="Only those in this status.", autocompletion=completion.statuses),
    ] = None,
    developer: Annotated[str | None, typer.Option(help="Only this developer's.")] = None,
    error: Annotated[
        str | None,
        typer.Option(
            metavar="CODE",
            help="Only those that failed with this code.",
            autocompletion=completion.codes,
        ),
    ] = None,
    torndown: Annotated[bool, typer.Option("--all", help="Also those that are torn down.")] = False,
) -> None:
    """List the submissions, oldest first."""
    from audition.base.processes import lasting_objects

    with lasting_objects():
        client = audition.Client()
        find = client.list if json_wanted.get() else client.list_briefly
        records = find(status, developer, error, torndown=torndown)
        hint = "" if torndown or status else " --all adds any that are torn down."
        report(records, views.print_records, if_empty=f"No submissions.{hint}")


@app.verb()
def show(names: Ids) -> int:
    """Show a submission's record."""
    client = audition.Client()

    def one(submission_id: str) -> CommandResult:
        return CommandResult(
            client.show(submission_id),
            lambda record: views.print_record(record, client.timeline(submission_id)),
        )

    return for_each(resolved(client, names), one, as_list=len(names) > 1)


@app.verb()
def timeline(name: Id) -> None:
    """Print a submission's runs, with the times of their stages."""
    client = audition.Client()
    (submission_id,) = resolved(client, [name])
    report(client.timeline(submission_id), views.print_timeline)


@app.verb()
def logs(name: Id) -> None:
    """Print a submission's log."""
    client = audition.Client()
    (submission_id,) = resolved(client, [name])
    report(client.logs(submission_id), views.print_log)


@app.verb()
def chat(
    name: Id,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="What the user says.")
    ] = None,
    request: Request = None,
    character: CharacterCard = None,
    memory: Annotated[str | None, typer.Option(help="The bot's persona.")] = None,
    bot_name: Annotated[str | None, typer.Option(help="The bot's name.")] = None,
    user_name: Annotated[str | None, typer.Option(help="The user's name.")] = None,
    seed: Seed = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Carry on from --request, line by line.")
    ] = False,
) -> None:
    """Get a model's reply with its ranked candidates, or hold a conversation.

    With no message and no --request, it chats line by line, and --json prints a list of replies.
    """
    from audition.cli.conversation import converse
    from audition.client.chats import read_chat
    from audition.prompting.chat import ChatRequest

    options = {"memory": memory, "bot_name": bot_name, "user_name": user_name, "seed": seed}
    given = {field: value for field, value in options.items() if value is not None}
    opening, client = read_chat(ChatRequest, request, given, message, character), audition.Client()
    (submission_id,) = resolved(client, [name])
    if interactive or (message is None and request is None):
        replies = converse(client, submission_id, opening, quiet=json_wanted.get())
        report(replies, lambda _: None)  # The conversation has printed each as it came.
    else:
        reply = client.chat(submission_id, request=opening)

        def print_it(_: object) -> None:
            if character is not None:
                views.print_greeting(opening)
            views.print_reply(reply, opening.bot_name, with_candidates=True)

        report(reply, print_it)


@app.verb()
def compare(
    names: Ids,
    message: Annotated[str | None, typer.Option(help="What the user says.")] = None,
    request: Request = None,
    character: CharacterCard = None,
    seed: Seed = None,
) -> int:
    """Get several models' replies to the same message or request, side by side."""
    if message is None and request is None:
        raise RefusedError(
            "usage", "There is nothing to reply to.", "Add --message TEXT, or --request FILE."
        )
    client, fields = audition.Client(), dict[str, Any]() if seed is None else {"seed": seed}
    ids = resolved(client, names)
    replies = client.compare(ids, message, request=request, character=character, **fields)
    report(replies, lambda _: views.print_comparison(replies, map(client.show, replies)))
    return min((exit_status(each.error) for each in replies if each.error), default=0)


@app.verb()
def characters(
    card: Annotated[str | None, typer.Argument(metavar="[FILE]", help=CHARACTER_HELP)] = None,
) -> None:
    """List the characters that come with Audition, or show what a chat takes from a card."""
    if card is None:
        report(audition.Client().characters(), views.print_characters)
    else:
        report(audition.Client().character(card), views.print_character)


@app.verb()
def services() -> None:
    """List the services, each with its state and the submissions that share it."""
    found = audition.Client().services()
    report(found, views.print_services, if_empty="No services.")
