"""The `channel` commands, and `feedback`."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli import views
from audition.cli.completion import submission_ids
from audition.cli.group import CommandGroup
from audition.cli.options import ID_HELP, ChannelName, CharacterCard, Request
from audition.cli.output import print_table, report, say
from audition.cli.several import resolved

if TYPE_CHECKING:
    from audition.records.channels import Channel, FeedbackKind

_CHANGES_SHOWN = 10

app = CommandGroup()
channel = CommandGroup("Give an app a stable name to chat with, and choose who answers for it.")
app.add_typer(channel, name="channel")


@channel.verb("set")
def set_channel(
    name: ChannelName,
    members: Annotated[
        list[str],
        typer.Argument(
            metavar="ID[=WEIGHT]...",
            help=f"{ID_HELP} A weight is 1 if it is left out. The heaviest is the champion.",
            autocompletion=submission_ids,
        ),
    ],
    fallback: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Asked if no member answers.", autocompletion=submission_ids
        ),
    ] = None,
    sticky: Annotated[bool, typer.Option("--sticky", help="Each user keeps one member.")] = False,
    auto_promote: Annotated[
        bool,
        typer.Option(
            "--auto-promote", help="Promote a proven challenger, and roll back a failing champion."
        ),
    ] = False,
    keep_chats: Annotated[
        bool, typer.Option("--keep-chats", help="Store users' chats, for `improve` to train on.")
    ] = False,
) -> None:
    """Create a channel, or replace all of its settings.

    An option that is left out is switched off.
    """
    client, (names, weights) = audition.Client(), zip(*map(_member, members), strict=True)
    ids = resolved(client, names)
    if len(ids) < len(names):
        raise RefusedError("usage", "A member is named twice.", "Give it once, as ID=WEIGHT.")
    spare = None if fallback is None else resolved(client, [fallback])[0]
    options = {"sticky": sticky, "auto_promote": auto_promote, "keep_chats": keep_chats}
    made = client.set_channel(name, dict(zip(ids, weights, strict=True)), fallback=spare, **options)
    report(made, _print_change)


@channel.verb("show")
def show_channel(name: ChannelName) -> None:
    """Show each model's share, errors, latency and feedback, and the channel's history."""
    report(audition.Client().channel(name), _print_channel)


@channel.verb("list")
def list_channels() -> None:
    """List the channels."""
    report(
        audition.Client().channels(),
        lambda found: print_table((each.name, each.in_words()) for each in found),
        if_empty="No channels. `audition channel set NAME ID` makes one.",
    )


@channel.verb("rollback")
def rollback_channel(name: ChannelName) -> None:
    """Undo a channel's last change, even if that was a rollback."""
    report(audition.Client().rollback_channel(name), _print_change)


@channel.verb("delete")
def delete_channel(name: ChannelName) -> None:
    """Delete a channel, with its feedback and the chats that it kept. Its models stay deployed."""
    was = audition.Client().delete_channel(name)
    report(was, f"Deleted {was.name}, which was {was.in_words()}")


@channel.verb("chat")
def chat_with_channel(
    name: ChannelName,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="What the user says.")
    ] = None,
    request: Request = None,
    character: CharacterCard = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose chat it is.")] = None,
) -> None:
    """Get a channel's reply, as an app would."""
    from audition.client.chats import read_chat
    from audition.operations.channel_chats import ChannelChat

    if message is None and request is None:
        raise RefusedError("usage", "There is nothing to reply to.", "Give MESSAGE or --request.")
    chat = read_chat(ChannelChat, request, {"user_id": user} if user else {}, message, character)
    reply = audition.Client().channel_chat(name, request=chat)

    def print_it(_: object) -> None:
        views.print_reply(reply, chat.bot_name, with_candidates=False)
        print_table([("from", reply.submission_id), ("reply", reply.reply_id)])

    report(reply, print_it)


@app.verb()
def feedback(
    reply_id: Annotated[str, typer.Argument(metavar="REPLY", help="From `audition channel chat`.")],
    kind: Annotated[str, typer.Argument(metavar="KIND", help="up, down, retry, continue or edit.")],
    text: Annotated[str | None, typer.Option(help="For `edit`: the user's version.")] = None,
) -> None:
    """Say what a user did with a channel's reply."""
    given = audition.Client().feedback(reply_id, cast("FeedbackKind", kind.lower()), text)
    report(given, f"Counted `{given.kind}`." if given.is_new else "That was counted already.")


def _member(text: str) -> tuple[str, float]:
    name, equals, weight = text.rpartition("=")
    try:
        return (name, float(weight)) if equals else (text, 1)
    except ValueError:
        raise RefusedError(
            "usage", f"{text!r:.100} has no number after its `=`.", "Write ID=WEIGHT, as in m_v1=9."
        ) from None


def _print_change(changed: "Channel") -> None:
    say(f"{changed.name} is {changed.in_words()}")
    for before in (each.lineup for each in changed.history[-2:-1] if each.lineup):
        say(f"Before its last change, it was {before.in_words()}", aside=True)


def _print_channel(shown: "Channel") -> None:
    say(f"{shown.name} is {shown.in_words()}\n")
    print_table(shown.rows())
    say("\nLatest changes:")
    for change in shown.history[-_CHANGES_SHOWN:]:
        became = change.lineup.in_words() if change.lineup else ""
        say(f"  {change.timestamp:%F %T}  {change.kind}: {became}")
        say(f"    {change.reason} (by {change.actor})")
