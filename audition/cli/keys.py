"""The commands that make and revoke the gateway's keys."""

from typing import Annotated

import typer

import audition
from audition.cli.options import Json, Verbose
from audition.cli.output import print_json, print_table, say

app = typer.Typer(help="Make, list and revoke the gateway's API keys.", rich_markup_mode=None)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Whose it is. For a developer, the developer_uid.")],
    role: Annotated[str, typer.Option(help="developer, voter or admin.")] = "developer",
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Make a key. It is shown this once."""
    key = audition.Client().create_key(name, role)
    if json:
        print_json(key)
        return 0
    rows = [("id", key.key_id), ("name", key.name), ("role", key.role), ("key", key.key)]
    print_table([*rows, *([("sign in", key.sign_in_url)] if key.sign_in_url else [])])
    say("Only its hash is stored: it cannot be shown again.", aside=True)
    if not key.sign_in_url:
        say("Paste it into the gateway's first page. `audition up` starts one here.", aside=True)
    return 0


@app.command("list")
def list_(json: Json = False, verbose: Verbose = False) -> int:
    """List the keys, oldest first."""
    keys = audition.Client().keys()
    if json:
        print_json(keys)
    elif keys:
        rows = (
            (k.key_id, k.name, k.role, f"{k.created_at:%F %T}", f"{k.revoked_at or ''!s:.19}")
            for k in keys
        )
        print_table([("ID", "NAME", "ROLE", "CREATED", "REVOKED"), *rows])
    else:
        say("No keys. `audition keys create NAME` makes one.", aside=True)
    return 0


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the key itself.")],
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Revoke a key at once, and sign out the browsers that use it."""
    key = audition.Client().revoke_key(key_id)
    print_json(key) if json else say(f"The key {key.key_id} of {key.name} is revoked.")
    return 0
