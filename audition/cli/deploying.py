"""The commands that deploy a model, and stop it."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import audition
from audition.base.errors import RefusedError, TransientError
from audition.base.naming import is_finetune_name
from audition.cli import output, views
from audition.cli.cancelling import cancellation, cancelling_run, is_cancelled, runs_under_way
from audition.cli.changes import parse_changes
from audition.cli.completion import submission_ids
from audition.cli.group import CommandGroup
from audition.cli.options import ID_HELP, CharacterCard, FollowUps, Ids, Request, Wait
from audition.cli.output import report, say
from audition.cli.several import CommandResult, for_each, resolved
from audition.cli.sweeping import follow_all, parse_vary

if TYPE_CHECKING:
    from audition.records import Cancellable, Record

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
TokenForOnce = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="Use the Hub token in this variable, without saving it."),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Sent again, the same key submits nothing new.")
]
Reason = Annotated[str, typer.Option(help="Why, for the status history.")]


@app.verb()
def check(source: Source, changes: Changes = None, hub_token_from: TokenForOnce = None) -> int:
    """Say whether a model can be deployed, without downloading its weights."""
    found = audition.Client().check(source, **_check_options(changes, hub_token_from))
    report(found, views.print_check)
    return 0 if found.ok else output.EXIT_REFUSED


@app.verb()
def preview(
    source: Source,
    changes: Changes = None,
    message: Annotated[
        str | None, typer.Option(help="What the user says. With no --request either: Hello!")
    ] = None,
    request: Request = None,
    character: CharacterCard = None,
    hub_token_from: TokenForOnce = None,
) -> None:
    """Print the prompt that a model would get for a chat, without deploying it."""
    message = "Hello!" if message is None and request is None else message
    options = _check_options(changes, hub_token_from)
    if options.keys() & {"source", "message", "request", "character"}:
        raise RefusedError(
            "usage", "--set takes only a submission's fields.", "Use --message or --request."
        )
    found = audition.Client().preview(
        source, message, request=request, character=character, **options
    )
    report(found, views.print_preview)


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
    record = client.deploy(source, follow_ups=follow_ups, **options)
    return for_each([record.submission_id], lambda _: _follow(client, record, wait), as_list=False)


@app.verb()
def sweep(
    source: Source,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="FIELD=V1,V2",
            help="The values to try for a field, named as for --set. It can be repeated, for up "
            "to 64 combinations. Write values that hold commas as JSON.",
        ),
    ],
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
) -> int:
    """Deploy every combination of some settings. Those of the same weights share a service.

    All are checked first, and if one is refused, none is submitted.
    """
    client, options = audition.Client(), _options(changes, hub_token_from, idempotency_key)
    records = client.sweep(source, parse_vary(vary), follow_ups=follow_ups, **options)
    if wait:
        records[:] = follow_all(client, records)
    report(records, views.print_records)
    return min((output.exit_status(each.error) for each in records if each.error), default=0)


@app.verb()
def resubmit(
    names: Ids,
    changes: Changes = None,
    follow_ups: FollowUps = True,
    wait: Wait = True,
    hub_token_from: HubTokenFrom = None,
    idempotency_key: IdempotencyKey = None,
) -> int:
    """Deploy a submission's settings again, as its next version.

    The revision is pinned afresh.
    """
    if idempotency_key and len(names) > 1:
        raise RefusedError(
            "usage", "An idempotency key stands for one submission.", "Give one ID with it."
        )
    client, options = audition.Client(), _options(changes, hub_token_from, idempotency_key)

    def one(id_: str) -> CommandResult:
        return _follow(client, client.resubmit(id_, follow_ups=follow_ups, **options), wait)

    return for_each(resolved(client, names), one, as_list=len(names) > 1)


@app.verb()
def redeploy(
    names: Ids,
    follow_ups: Annotated[
        bool | None,
        typer.Option(
            "--follow-ups/--no-follow-ups",
            help="Score and profile the model, if that is still to do. Left out: as before.",
        ),
    ] = None,
    wait: Wait = True,
) -> int:
    """Start a submission's service again, on the same commit."""
    client = audition.Client()

    def one(id_: str) -> CommandResult:
        return _follow(client, client.redeploy(id_, follow_ups=follow_ups), wait)

    return for_each(resolved(client, names), one, as_list=len(names) > 1)


@app.verb()
def cancel(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="ID...",
            help=f"{ID_HELP} Or a fine-tune's name or run, or a channel. One or more.",
            autocompletion=submission_ids,
        ),
    ],
    flow: Annotated[
        Literal["deploy", "evaluate", "profile", "finetune", "improve"] | None,
        typer.Option(
            metavar="NAME",
            help="deploy, evaluate, profile, finetune, or for a channel improve. Left out: deploy, "
            "or finetune for a fine-tune's name.",
        ),
    ] = None,
) -> int:
    """Stop a deploy, a follow-up, a fine-tune or a run of `improve` that is under way."""
    client = audition.Client()
    if flow == "improve":
        return for_each(names, lambda name: _cancel_improve(client, name), as_list=len(names) > 1)
    # No submission's whole id looks like a fine-tune's name.
    finetunes = [n for n in names if flow == "finetune" or (not flow and is_finetune_name(n))]
    ids = resolved(client, [name for name in names if name not in finetunes], strict=True)

    def one(name: str) -> CommandResult:
        if flow == "finetune" or name in finetunes:
            return _cancel_finetune(client, name)
        return _cancel(client, name, flow or "deploy")

    return for_each([*ids, *dict.fromkeys(finetunes)], one, as_list=len(names) > 1)


@app.verb()
def deactivate(names: Ids, reason: Reason = "deactivated") -> int:
    """Stop serving a submission, and keep its artifacts."""
    client = audition.Client()
    ids = resolved(client, names, strict=True)
    return for_each(
        ids, lambda id_: _status(client.deactivate(id_, reason)), as_list=len(names) > 1
    )


@app.verb()
def teardown(names: Ids, reason: Reason = "teardown") -> int:
    """Remove the service and the artifacts that no other submission uses.

    It is final, and safe to repeat. It goes on after Ctrl-C.
    """
    client = audition.Client()
    ids = resolved(client, names, strict=True)
    return for_each(ids, lambda id_: _status(client.teardown(id_, reason)), as_list=len(names) > 1)


def _status(record: "Record") -> CommandResult:
    return CommandResult(record, f"{record.submission_id} is {record.status}.")


def _cancel(client: "audition.Client", submission_id: str, flow: "Cancellable") -> CommandResult:
    record = client.cancel(submission_id, flow)
    if is_cancelled(record, flow):
        cancelled = cancellation(submission_id, flow)
        said = f"{cancelled.message} {cancelled.fix}"
    else:
        said = f"{submission_id} has no {flow} under way."
    return CommandResult(record, "\n".join([said, *runs_under_way(record)]))


def _cancel_finetune(client: "audition.Client", name: str) -> CommandResult:
    result = client.cancel_finetune(name)
    if result.error and result.error.code == "cancelled":
        return CommandResult(result, f"The finetune of {name} is cancelled. {result.error.fix}")
    return CommandResult(result, f"{name} has no finetune under way.")


def _cancel_improve(client: "audition.Client", channel: str) -> CommandResult:
    ended = client.cancel_improve(channel)
    if any(each.error and each.error.code == "cancelled" for each in ended):
        return CommandResult(ended, f"The improve of {channel} is cancelled.")
    return CommandResult(ended, f"{channel} has no improve under way.")


def _follow(client: "audition.Client", record: "Record", wait: bool) -> CommandResult:
    """Follow a deploy, and say what goes on after it."""
    from audition.cli.progress import showing_progress

    submission_id = record.submission_id
    if prefect_url := client.prefect_url:
        where = f"Prefect UI: {prefect_url} (`audition up` has its password)"
    else:
        where = f"Its page: {client.gateway_url}/submissions/{submission_id}"
    say(f"Deploying {submission_id}. {where}", aside=True)
    if wait:
        with cancelling_run(client, submission_id, "deploy"), showing_progress() as on_update:
            record = client.wait(record, on_update=on_update)
        with suppress(TransientError):  # The follow-ups start just after the status is set.
            for line in runs_under_way(client.show(record)):
                say(line, aside=True)
    status = 0 if record.status in ("deployed", "pending") else output.EXIT_FAILED
    return CommandResult(
        record,
        views.print_record,
        output.exit_status(record.error) if record.error else status,
    )


def _check_options(changes: list[str] | None, variable: str | None) -> dict[str, Any]:
    options = _options(changes, variable, None)
    del options["idempotency_key"]
    return options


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
