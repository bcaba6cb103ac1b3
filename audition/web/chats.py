"""The routes for a chat with a model, and with a channel."""

from fastapi import Request

from audition.base.disconnects import while_connected
from audition.operations import channel_chats, chatting
from audition.operations.channel_chats import ChannelChat, ChannelReply
from audition.prompting.chat import ChatRequest, Reply
from audition.prompting.service_request import ServiceRequest
from audition.records.keys import KeyRole
from audition.web.access import chat_caller
from audition.web.bodies import fields_of, takes
from audition.web.calls import call_to_channel
from audition.web.chat_routes import chat_router
from audition.web.endpoints import add_route
from audition.web.failures import ErrorBody
from audition.web.gateway import gateway_of

router = chat_router({"model": ErrorBody})

_CHAT_FIELDS = tuple(ChatRequest.model_fields)


async def chat(request: Request, submission_id: str) -> Reply:
    """Written by hand, so that a chat holds no thread, and stops when its caller hangs up."""
    gateway, caller = await gateway_of(request), await chat_caller(request, KeyRole.DEVELOPER)
    record = await gateway.recent_record(caller.actor, submission_id)
    body = ChatRequest.checked(await fields_of(request))
    return await while_connected(request, gateway.chat_by_name(record, body, caller.cache_salt()))


async def chat_with_channel(request: Request, name: str) -> ChannelReply:
    """Written by hand, as `chat` is."""
    gateway, caller = await gateway_of(request), await chat_caller(request, KeyRole.APP)
    body = ChannelChat.checked(await fields_of(request))
    call = await call_to_channel(gateway, caller, name, body.user_id)
    order = ServiceRequest.model_validate({field: getattr(body, field) for field in _CHAT_FIELDS})
    reply = await while_connected(request, call.reply(lambda _: order))
    return ChannelReply(**vars(reply), reply_id=call.id, submission_id=call.model)


add_route(router, chatting.chat, chat, takes(ChatRequest), ["models"])
add_route(
    router, channel_chats.chat_with_channel, chat_with_channel, takes(ChannelChat), ["channels"]
)
