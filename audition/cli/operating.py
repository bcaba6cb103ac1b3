"""The commands that set up, start, check, repair and stop an installation, and manage its keys."""

import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

import audition
from audition.cli import backups, invites, settings, views
from audition.cli.group import CommandGroup
from audition.cli.interrupting import exiting_on
from audition.cli.options import DryRun
from audition.cli.output import EXIT_FAILED, json_wanted, print_problems, print_table, report, say

app = CommandGroup()
keys = CommandGroup("Make, list and revoke the gateway's API keys.")
app.add_typer(keys, name="keys")
app.add_typer(invites.app, name="invites")
app.add_typer(settings.app, name="config")
app.add_typer(backups.app)


@app.verb()
def up() -> int:
    """Start the Prefect server, the runner and the gateway.

    It brings back each deployed model whose local service is not running, and reconciles. Until
    `audition down`, whatever dies is started again.
    """
    client = audition.Client()
    info = client.up()
    report(info, views.print_stack)
    if not (json_wanted.get() or client.keys()):
        say("For a link that signs you in: audition keys create NAME --role admin", aside=True)
    for name in info.not_restored:
        say(f"{name} did not come back. `audition show {name}` says why.", aside=True)
    return EXIT_FAILED if info.not_restored else 0


@app.verb()
def down() -> None:
    """Stop every process of this AUDITION_HOME.

    A deploy that is under way fails. Nothing is deleted.
    """
    info = audition.Client().down()
    report(info, f"Stopped {info.stopped_processes} processes of {info.home}.")


@app.verb()
def status() -> int:
    """Say what is running and stored, and whether all is well.

    It starts nothing, and exits with 1 if there is a problem.
    """
    found = audition.Client().status()
    report(found, lambda _: print_table(found.rows()))
    for part in found.not_checked:
        say(f"Not checked: {part}", aside=True)
    print_problems(found.problems)
    if found.ok:
        say("All is well.", aside=True)
    return 0 if found.ok else EXIT_FAILED


@app.verb()
def doctor(
    gpu: Annotated[bool, typer.Option("--gpu", help="Also run selftest on the GPU pool.")] = False,
) -> int:
    """Check each configured service, and say what to fix."""
    diagnosis = audition.Client().doctor(gpu=gpu)
    report(diagnosis, views.print_diagnosis)
    return 0 if diagnosis.ok else EXIT_FAILED


@app.verb()
def selftest(
    device: Annotated[
        Literal["cpu", "cuda"] | None,
        typer.Option(help="Left out: cuda if this machine has a card, and else cpu."),
    ] = None,
) -> int:
    """Check quantizing, generation, ranking and training on this machine.

    It builds tiny models, needs no server and no network, and leaves nothing behind.
    """
    # `scancel` and a dropped connection would otherwise leave its files and its child process.
    with exiting_on(signal.SIGTERM, signal.SIGHUP):
        found = audition.Client().selftest(device)
    report(found, views.print_selftest)
    return 0 if found.ok else EXIT_FAILED


@app.verb()
def reconcile(
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option(help="Follow the deploys and teardowns it starts.")] = True,
) -> int:
    """Repair what a crash has left, as the schedule does."""
    outcome = audition.Client().reconcile(dry_run=dry_run, wait=wait)
    report(outcome, lambda _: print_table(outcome.rows()))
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


@app.verb()
def setup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The set-up file, as YAML or JSON.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
) -> None:
    """Set up S3, PostgreSQL and Kubernetes from a file. It is safe to repeat."""
    from audition.setup.installation import read_installation

    installation, done = read_installation(file), []
    if not dry_run:
        from audition.setup.provisioning import provision

        for step in provision(installation):
            done.append(step)
            say(step, aside=json_wanted.get())
    document = {"ok": True, "done": done, "settings": installation.model_dump(mode="json")}
    report(document, f"{file} can be used. Nothing was changed." if dry_run else "It is set up.")


@keys.verb("create")
def create_key(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="Whose it is. For a developer, the developer_uid.")
    ],
    role: Annotated[str, typer.Option(help="developer, voter, app or admin.")] = "developer",
) -> None:
    """Make a key. It is shown this once."""
    report(audition.Client().create_key(name, role), views.print_new_key)


@keys.verb("list")
def list_keys() -> None:
    """List the keys, oldest first."""
    hint = "No keys. `audition keys create NAME` makes one."
    report(audition.Client().keys(), views.print_keys, if_empty=hint)


@keys.verb("revoke")
def revoke_key(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the key itself.")],
) -> None:
    """Revoke a key at once, and sign out the browsers that use it."""
    key = audition.Client().revoke_key(key_id)
    report(key, f"The key {key.key_id} of {key.name} is revoked.")
