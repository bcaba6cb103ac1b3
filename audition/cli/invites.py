"""The commands for invite links."""

from typing import TYPE_CHECKING, Annotated

import typer

import audition
from audition.cli.group import CommandGroup
from audition.cli.output import print_table, report, say

if TYPE_CHECKING:
    from audition.records.invites import Invite, NewInvite

app = CommandGroup("Make, list and revoke links that invite guests to vote.")


@app.verb("create")
def create_invite(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who it is for. Guests see it.")],
    max_guests: Annotated[
        int | None, typer.Option(metavar="N", help="How many can come in by it. Left out: 25.")
    ] = None,
    days: Annotated[
        float | None, typer.Option(metavar="D", help="How long it takes new guests. Left out: 14.")
    ] = None,
) -> None:
    """Make a link that gives each guest a voter identity. It is shown this once."""
    report(audition.Client().create_invite(name, max_guests, days), _print_new_invite)


@app.verb("list")
def list_invites() -> None:
    """List the invites, oldest first."""
    hint = "No invites. `audition invites create NAME` makes one."
    report(audition.Client().invites(), _print_invites, if_empty=hint)


@app.verb("revoke")
def revoke_invite(
    invite_id: Annotated[str, typer.Argument(metavar="ID", help="The invite's id, or its link.")],
    void: Annotated[bool, typer.Option("--void", help="Also void its guests' votes.")] = False,
) -> None:
    """Close an invite at once, and sign its guests out for good."""
    invite = audition.Client().revoke_invite(invite_id, void=void)
    votes = "are voided" if void else "are left as they were"
    report(
        invite,
        f"The invite {invite.invite_id} for {invite.name} is revoked. Its guests' votes {votes}.",
    )


def _print_new_invite(invite: "NewInvite") -> None:
    print_table(
        [
            ("id", invite.invite_id),
            ("name", invite.name),
            ("guests", f"up to {invite.max_guests:,}"),
            ("expires", f"{invite.expires_at:%F %H:%M} UTC"),
            ("link", invite.url or invite.linked_to("GATEWAY").url or ""),
        ]
    )
    say("Only its hash is stored: it cannot be shown again.", aside=True)
    if not invite.url:
        say("Put the gateway's address for GATEWAY. `audition up` starts one here.", aside=True)


def _print_invites(invites: "list[Invite]") -> None:
    rows = (
        (i.invite_id, i.name, f"{i.guests:,} of {i.max_guests:,}", i.state, f"{i.expires_at:%F %T}")
        for i in invites
    )
    print_table([("ID", "NAME", "GUESTS", "STATE", "EXPIRES"), *rows])
