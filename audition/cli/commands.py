"""The commands. Each returns its exit status, and imports late to keep --help fast."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import audition
from audition.base.errors import RefusedError
from audition.cli import arena, finetuning, keys, operating, output, scoring, upkeep
from audition.cli.interrupting import cancelling
from audition.cli.options import Id, Json, Verbose
from audition.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from audition.records import Record

app = typer.Typer(
    help="Check, quantize, deploy and retire chat models.\n\n"
    "Exit status: 0 done, 1 failed while running, 2 input refused.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(scoring.app)
app.add_typer(arena.app)
app.add_typer(finetuning.app)
app.add_typer(keys.app, name="keys")
app.add_typer(operating.app)
app.add_typer(upkeep.app)

Source = Annotated[
    str, typer.Argument(help="A Hub repo id or address, a model folder, or a submission file.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="FIELD=VALUE", help="Change a field, e.g. best_of=4. Repeatable."
    ),
]
FollowUps = Annotated[bool, typer.Option(help="Afterwards, score and profile it.")]
Wait = Annotated[
    bool, typer.Option(help="Follow the run until the model is deployed or has failed.")
]
HubTokenFrom = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="Save the Hub token in this variable, and use it."),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Sent again, the same key submits nothing new.")
]
Reason = Annotated[str, typer.Option(help="Why, for the status history.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        say(f"audition {metadata.version('audition')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def check(
    source: Source, changes: Changes = None, json: Json = False, verbose: Verbose = False
) -> int:
    """Say whether a model can be deployed, without its weights."""
    report = audition.Client().check(source, **_parsed(changes))
    print_json(report) if json else output.print_check(report)
    return 0 if report.ok else output.EXIT_REFUSED


@app.command()
def deploy(
    source: Source,
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Check, quantize, serve and stress-check a model."""
    client = audition.Client()
    options = _options(changes, hub_token_from, idempotency_key)
    return _follow(client, client.deploy(source, follow_ups=follow_ups, **options), wait, json)


@app.command()
def resubmit(
    submission_id: Id,
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Deploy a submission's settings again, as its next version."""
    client = audition.Client()
    options = _options(changes, hub_token_from, idempotency_key)
    record = client.resubmit(submission_id, follow_ups=follow_ups, **options)
    return _follow(client, record, wait, json)


@app.command()
def chat(
    submission_id: Id,
    message: Annotated[str | None, typer.Argument(help="Left out: chat line by line.")] = None,
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A chat request, as JSON or YAML.")
    ] = None,
    memory: Annotated[str | None, typer.Option(help="The bot's persona.")] = None,
    bot_name: Annotated[str | None, typer.Option(help="The bot's name.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed repeats a reply.")] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Carry on from --request, line by line.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Get a reply with its ranked candidates, or hold a conversation."""
    from audition.cli.conversation import converse
    from audition.inputs.document import read_fields
    from audition.prompting.chat import ChatRequest

    options = {"memory": memory, "bot_name": bot_name, "seed": seed}
    given = {name: value for name, value in options.items() if value is not None}
    opening = ChatRequest.checked((read_fields(request) if request else {}) | given)
    if message is not None:
        opening = opening.followed_by(opening.user_name, message)
    if interactive or (message is None and request is None):
        replies = converse(audition.Client(), submission_id, opening, quiet=json)
        if json:
            print_json(replies)
        return 0
    reply = audition.Client().chat(submission_id, request=opening)
    print_json(reply) if json else output.print_reply(reply, opening.bot_name, with_candidates=True)
    return 0


@app.command("list")
def list_(
    status: Annotated[str | None, typer.Option(help="Only those in this status.")] = None,
    developer: Annotated[str | None, typer.Option(help="Only this developer's.")] = None,
    error: Annotated[
        str | None, typer.Option(metavar="CODE", help="Only those that failed with this code.")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> int:
    """List the submissions, oldest first."""
    from audition.base.processes import lasting_objects

    with lasting_objects():
        records = audition.Client().list(status, developer, error)
        if json:
            print_json(records)
        elif records:
            print_table([[column.upper() for column in records.COLUMNS], *records.rows()])
        else:
            say("No submissions.", aside=True)
    return 0


@app.command()
def show(submission_id: Id, json: Json = False, verbose: Verbose = False) -> int:
    """Show a submission's record."""
    record = audition.Client().show(submission_id)
    print_json(record) if json else output.print_record(record)
    return 0


@app.command()
def logs(submission_id: Id, json: Json = False, verbose: Verbose = False) -> int:
    """Print a submission's log."""
    entries = audition.Client().logs(submission_id)
    if json:
        print_json(entries)
    else:
        print_table((f"{e.timestamp:%F %T}", e.level, e.stage or "", e.message) for e in entries)
    return 0


@app.command()
def deactivate(
    submission_id: Id, reason: Reason = "deactivated", json: Json = False, verbose: Verbose = False
) -> int:
    """Stop a submission's service, and keep its artifacts."""
    return _state(audition.Client().deactivate(submission_id, reason), json)


@app.command()
def redeploy(
    submission_id: Id, wait: Wait = True, json: Json = False, verbose: Verbose = False
) -> int:
    """Start a submission's service again, on the same commit."""
    client = audition.Client()
    return _follow(client, client.redeploy(submission_id), wait, json)


@app.command()
def teardown(
    submission_id: Id, reason: Reason = "teardown", json: Json = False, verbose: Verbose = False
) -> int:
    """Remove a submission's service and unshared artifacts."""
    return _state(audition.Client().teardown(submission_id, reason), json)


def _follow(client: "audition.Client", record: "Record", wait: bool, json: bool) -> int:
    from audition.cli.progress import showing_progress

    page = f"Its page: {client.gateway_url}/submissions/{record.submission_id}"
    where = (
        f"Prefect UI: {url} (`audition up` has its password)"
        if (url := client.prefect_url)
        else page
    )
    say(f"Deploying {record.submission_id}. {where}", aside=True)
    if wait:
        with cancelling(lambda: client.cancel(record)), showing_progress() as on_update:
            record = client.wait(record, on_update=on_update)
    print_json(record) if json else output.print_record(record, with_stages=False)
    if record.error:
        return output.exit_status(record.error)
    return 0 if record.status in ("deployed", "pending") else output.EXIT_FAILED


def _state(record: "Record", json: bool) -> int:
    print_json(record) if json else say(f"{record.submission_id} is {record.status}.")
    return 0


def _parsed(changes: list[str] | None) -> dict[str, Any]:
    from audition.cli.changes import parse_change

    return dict(map(parse_change, changes or ()))


def _options(changes: list[str] | None, variable: str | None, key: str | None) -> dict[str, Any]:
    # By name, since a token on a command line shows in `ps` and in the shell's history.
    if variable is not None and not os.environ.get(variable):
        raise RefusedError(
            "usage",
            "--hub-token-from names no environment variable that is set.",
            "Export the token as HF_TOKEN, and write --hub-token-from HF_TOKEN.",
        )
    options = {"hub_token": variable and os.environ[variable], "idempotency_key": key}
    if options.keys() & (fields := _parsed(changes)).keys():
        raise RefusedError(
            "usage",
            "--set takes only a submission's fields.",
            "Use --hub-token-from VARIABLE, or --idempotency-key KEY.",
        )
    return options | fields
