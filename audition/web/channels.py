"""The routes of channels: an app's feedback, and an admin's commands."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from starlette.concurrency import run_in_threadpool
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_fixed

from audition.base.errors import RefusedError
from audition.channels.routing import age_of
from audition.client.routes import ROUTES
from audition.inputs.fields import validated
from audition.operations import channel_chats
from audition.operations.context import Context
from audition.records.channels import Feedback
from audition.web.access import Admin, App
from audition.web.attempt_log import WRITE_SECONDS
from audition.web.bodies import Fields, takes
from audition.web.endpoints import add_route, body_of, endpoint_for
from audition.web.gateway import TheGateway

router = APIRouter(tags=["channels"])

_Feedback: Any = body_of(channel_chats.send_feedback)
_LOOKS_FOR_A_NEW_REPLY = 5


async def feedback(gateway: TheGateway, caller: App, fields: Fields) -> Feedback:
    """Written by hand, since this gateway or another may be yet to store the reply."""
    body, context = validated(_Feedback, fields), gateway.context(caller.actor)
    limits = await gateway.limits.get()
    is_new = age_of(body.reply_id) < 2 * limits.chat_timeout_seconds

    async def send() -> Feedback:
        await gateway.attempts.flush()
        return await run_in_threadpool(channel_chats.send_feedback, context, **dict(body))

    return await AsyncRetrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, RefusedError) and error.code == "reply_not_found"
        ),
        stop=stop_after_attempt(_LOOKS_FOR_A_NEW_REPLY if is_new else 1),
        wait=wait_fixed(WRITE_SECONDS),
        reraise=True,
    )(send)


async def _up_to_date(gateway: TheGateway, caller: Admin) -> AsyncIterator[Context]:
    """Let an admin see every reply so far, and have this gateway follow a change at once."""
    await gateway.attempts.flush()
    yield gateway.context(caller.actor)
    gateway.routings.outdate()


add_route(router, channel_chats.send_feedback, feedback, takes(_Feedback))
_AdminsContext = Annotated[Context, Depends(_up_to_date, scope="function")]
for operation, route in ROUTES.items():
    if route.path.startswith("/channels") and operation is not channel_chats.chat_with_channel:
        add_route(router, operation, *endpoint_for(operation, _AdminsContext))
