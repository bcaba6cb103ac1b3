"""The commands that deploy a model, and stop it."""

import os
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import audition
from audition.base.errors import RefusedError
from audition.base.naming import is_finetune_name
from audition.cli import output, views
from audition.cli.changes import parse_changes
from audition.cli.group import CommandGroup
from audition.cli.interrupting import cancelling
from audition.cli.options import FollowUps, Id, Wait
from audition.cli.output import report, say

if TYPE_CHECKING:
    from audition.records import Cancellable, Record
    from audition.records.finetune import Finetuned

app = CommandGroup()

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A Hub repo id or address, a folder, a store URI or a submission file.",
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Change a field, as in best_of=4. It can be repeated. A nested field is a dotted "
        "path, but a generation parameter needs only its name. An empty value restores the "
        "default. Write lists and escapes as JSON.",
    ),
]
HubTokenFrom = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="Save the Hub token in this variable, and use it."),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Sent again, the same key submits nothing new.")
]
Reason = Annotated[str, typer.Option(help="Why, for the status history.")]


@app.verb()
def check(source: Source, changes: Changes = None) -> int:
    """Say whether a model can be deployed, without downloading its weights."""
    found = audition.Client().check(source, **parse_changes(changes))
    report(found, views.print_check)
    return 0 if found.ok else output.EXIT_REFUSED


@app.verb()
def deploy(
    source: Source,
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
) -> int:
    """Check, quantize, serve and stress-check a model."""
    client, options = audition.Client(), _options(changes, hub_token_from, idempotency_key)
    return _follow(client, client.deploy(source, follow_ups=follow_ups, **options), wait)


@app.verb()
def resubmit(
    submission_id: Id,
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
) -> int:
    """Deploy a submission's settings again, as its next version.

    The revision is pinned afresh.
    """
    client, options = audition.Client(), _options(changes, hub_token_from, idempotency_key)
    return _follow(client, client.resubmit(submission_id, follow_ups=follow_ups, **options), wait)


@app.verb()
def redeploy(submission_id: Id, wait: Wait = True) -> int:
    """Start a submission's service again, on the same commit."""
    client = audition.Client()
    return _follow(client, client.redeploy(submission_id), wait)


@app.verb()
def cancel(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A submission's id, or a fine-tune's name or run.")
    ],
    flow: Annotated[str, typer.Option(help="deploy, evaluate, profile or finetune.")] = "deploy",
) -> None:
    """Stop a deploy, a follow-up or a fine-tune that is under way."""
    result: Finetuned | Record
    if is_finetune_name(name):  # No submission's id looks like one.
        flow = "finetune"
    if flow == "finetune":
        result = audition.Client().cancel_finetune(name)
        error = result.error
    else:
        result = audition.Client().cancel(name, cast("Cancellable", flow))
        run = result if flow == "deploy" else result.follow_ups.get(flow)
        error = run.error if run else None
    if error and error.code == "cancelled":
        report(result, f"The {flow} of {name} is cancelled. {error.fix}")
    else:
        report(result, f"{name} has no {flow} under way.")


@app.verb()
def deactivate(submission_id: Id, reason: Reason = "deactivated") -> None:
    """Stop a submission's service, and keep its artifacts."""
    record = audition.Client().deactivate(submission_id, reason)
    report(record, f"{record.submission_id} is {record.status}.")


@app.verb()
def teardown(submission_id: Id, reason: Reason = "teardown") -> None:
    """Remove a submission's service, and the artifacts that no other uses.

    It is final, and safe to repeat. It goes on after Ctrl-C.
    """
    record = audition.Client().teardown(submission_id, reason)
    report(record, f"{record.submission_id} is {record.status}.")


def _follow(client: "audition.Client", record: "Record", wait: bool) -> int:
    """Follow a deploy, print its record, and return the exit status."""
    from audition.cli.progress import showing_progress

    if prefect_url := client.prefect_url:
        where = f"Prefect UI: {prefect_url} (`audition up` has its password)"
    else:
        where = f"Its page: {client.gateway_url}/submissions/{record.submission_id}"
    say(f"Deploying {record.submission_id}. {where}", aside=True)
    if wait:
        with cancelling(lambda: client.cancel(record)), showing_progress() as on_update:
            record = client.wait(record, on_update=on_update)
    report(record, lambda record: views.print_record(record, with_stages=False))
    if record.error:
        return output.exit_status(record.error)
    return 0 if record.status in ("deployed", "pending") else output.EXIT_FAILED


def _options(changes: list[str] | None, variable: str | None, key: str | None) -> dict[str, Any]:
    # The token is given by name, since a command line shows in `ps` and in the shell's history.
    if variable is not None and not os.environ.get(variable):
        raise RefusedError(
            "usage",
            "--hub-token-from names no environment variable that is set.",
            "Export the token as HF_TOKEN, and write --hub-token-from HF_TOKEN.",
        )
    options = {"hub_token": variable and os.environ[variable], "idempotency_key": key}
    fields = parse_changes(changes)
    if options.keys() & fields.keys():
        raise RefusedError(
            "usage",
            "--set takes only a submission's fields.",
            "Use --hub-token-from VARIABLE, or --idempotency-key KEY.",
        )
    return options | fields
