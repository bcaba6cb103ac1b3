"""The routes of submissions. Each calls the operation that `ROUTES` names for it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, create_model
from starlette.concurrency import run_in_threadpool

from audition.base.disconnects import while_connected
from audition.client.routes import ROUTES
from audition.inputs.fields import validated
from audition.operations import chatting, check_runs, drafting, ratings, submitting
from audition.prompting.chat import ComparedReply
from audition.records import Record
from audition.records.checks import PastedFields, Preview, StartedCheck
from audition.submission import Submission, read_source
from audition.web.access import Developer, DevelopersContext
from audition.web.bodies import Fields, takes
from audition.web.disclosure import disclosed
from audition.web.endpoints import Function, IdempotencyKey, add_route, body_of, endpoint_for
from audition.web.gateway import TheGateway

router = APIRouter(tags=["models"])

_Options: Any = body_of(submitting.submit, without=["submission"])
_NewSubmission = create_model(
    "NewSubmission",
    __base__=(_Options, Submission),
    __doc__="A submission's fields. Its repos must be on the Hub.",
)
_SweepOptions: Any = body_of(submitting.sweep, without=["submission"])
_NewSweep = create_model(
    "NewSweep",
    __base__=(_SweepOptions, Submission),
    __doc__="A submission's fields, and the values to try for some of them.",
)
_CheckOptions: Any = create_model(
    "CheckOptions", __base__=(body_of(check_runs.start_check, without=["submission"]), _Options)
)
_NewCheck = create_model(
    "NewCheck",
    __base__=(_CheckOptions, Submission),
    __doc__="What would be submitted or swept. `follow_ups` makes no difference.",
)
_NewPreview, _Pasted = body_of(drafting.preview_prompt), body_of(drafting.read_text)
# A chat template can be slow, and renders take turns. Those that wait hold none of the threads
# that the other routes share.
_PREVIEWS = ThreadPoolExecutor(4, "preview")


def submit(
    context: DevelopersContext, fields: Fields, idempotency_key: IdempotencyKey = None
) -> Record:
    """Written by hand, since its body holds a submission's fields beside the options."""
    submission, options = _taken_apart(fields, _Options)
    record = submitting.submit(context, submission, idempotency_key=idempotency_key, **options)
    return disclosed(record, context)


def sweep(
    context: DevelopersContext, fields: Fields, idempotency_key: IdempotencyKey = None
) -> list[Record]:
    submission, options = _taken_apart(fields, _SweepOptions)
    records = submitting.sweep(context, submission, idempotency_key=idempotency_key, **options)
    return disclosed(records, context)


def start_check(context: DevelopersContext, fields: Fields) -> StartedCheck:
    submission, options = _taken_apart(fields, _CheckOptions)
    del options["follow_ups"]
    return check_runs.start_check(context, submission, **options)


async def preview(context: DevelopersContext, fields: Fields) -> Preview:
    """Written by hand, since an address in the caller's own text must not be hidden."""
    previewing = partial(drafting.preview_prompt, context, **dict(validated(_NewPreview, fields)))
    return await asyncio.get_running_loop().run_in_executor(_PREVIEWS, previewing)


def read_text(context: DevelopersContext, fields: Fields) -> PastedFields:
    """Written by hand, as `preview` is."""
    return drafting.read_text(context, **dict(validated(_Pasted, fields)))


def _taken_apart(fields: dict[str, Any], kind: Any) -> tuple[Submission, dict[str, Any]]:
    options = validated(kind, {name: fields.pop(name, None) for name in kind.model_fields})
    return read_source(fields, hub_only=True).submission, dict(options)


async def compare(
    request: Request, gateway: TheGateway, caller: Developer, fields: Fields
) -> list[ComparedReply]:
    """Written by hand, to hold no thread. Each further model that replies counts as a request."""
    body, context = chatting.Comparison.checked(fields), gateway.context(caller.actor)
    allowance, replies = caller.requests(await gateway.limits.get()), list[ComparedReply]()

    async def ask_each() -> None:
        for name in await run_in_threadpool(chatting.compared_ids, context, body):
            with chatting.noting_failure(name, replies):
                record = await run_in_threadpool(context.record, name)
                if replies and not record.is_asleep:
                    gateway.rates.count(allowance)
                reply = await gateway.chat(record, body.chat_only(), caller.cache_salt())
                replies.append(ComparedReply.of(name, reply))

    await while_connected(request, ask_each())
    return [disclosed(each, context) if each.error else each for each in replies]


_BY_HAND: dict[Function, tuple[Function, type[BaseModel]]] = {
    submitting.submit: (submit, _NewSubmission),
    submitting.sweep: (sweep, _NewSweep),
    check_runs.start_check: (start_check, _NewCheck),
    drafting.preview_prompt: (preview, _NewPreview),
    drafting.read_text: (read_text, _Pasted),
    chatting.compare: (compare, chatting.Comparison),
}
for operation, (endpoint, body) in _BY_HAND.items():
    add_route(router, operation, endpoint, takes(body))
for operation, route in ROUTES.items():
    if (
        route.path.startswith(("/models/", "/names", "/services", "/rewards"))
        and operation not in _BY_HAND
        and operation is not chatting.chat  # `chats` serves it.
        and operation is not ratings.rating_history  # `standings` serves it, from the cached fit.
    ):
        add_route(router, operation, *endpoint_for(operation))
