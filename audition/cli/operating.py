"""The commands that set up, start and stop an installation."""

from pathlib import Path
from typing import Annotated

import typer

import audition
from audition.cli import output
from audition.cli.options import Json, Verbose
from audition.cli.output import print_json, print_table, say

app = typer.Typer(rich_markup_mode=None)


@app.command()
def setup(
    file: Annotated[Path, typer.Argument(help="The set-up file, as YAML or JSON.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Set up S3, PostgreSQL and Kubernetes. Safe to repeat."""
    from audition.setup.installation import read_installation

    installation, done = read_installation(file), []
    if not dry_run:
        from audition.setup.provisioning import provision

        for step in provision(installation):
            done.append(step)
            say(step, aside=json)
    if json:
        print_json({"ok": True, "done": done, "settings": installation.model_dump(mode="json")})
    elif dry_run:
        say(f"{file} can be used. Nothing was changed.")
    return 0


@app.command()
def up(json: Json = False, verbose: Verbose = False) -> int:
    """Start the stack and its gateway, and bring deployed models back."""
    client = audition.Client()
    info = client.up()
    if json:
        print_json(info)
    else:
        addresses = [
            ("Prefect UI", str(info.prefect_url)),
            *([("its password", info.prefect_password)] if info.prefect_password else []),
            ("PREFECT_API_URL", str(info.prefect_api_url)),
            ("gateway", str(info.gateway_url)),
        ]
        print_table([*addresses, ("home", info.home), *(("restored", n) for n in info.restored)])
        if not client.keys():
            say("For a link that signs you in: audition keys create NAME --role admin", aside=True)
    for name in info.not_restored:
        say(f"{name} did not come back. `audition show {name}` says why.", aside=True)
    return output.EXIT_FAILED if info.not_restored else 0


@app.command()
def down(json: Json = False, verbose: Verbose = False) -> int:
    """Stop every process of this AUDITION_HOME. Nothing is deleted."""
    info = audition.Client().down()
    print_json(info) if json else say(f"Stopped {info.stopped_processes} processes of {info.home}.")
    return 0
