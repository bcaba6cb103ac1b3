"""The verbs that an app calls: a chat with a channel, and feedback on the reply."""

from collections.abc import Sequence
from typing import Annotated, get_args

from pydantic import Field

from audition.base.errors import RefusedError
from audition.channels.rollback import roll_back_if_failing
from audition.channels.routing import Failover, read_routings
from audition.inputs.fields import Text
from audition.operations.battle_requests import UserId
from audition.operations.channels import announce, stored_channel
from audition.operations.context import Context
from audition.prompting.chat import ChatRequest, Reply
from audition.records.channels import Feedback, FeedbackKind
from audition.registry.channel_replies import Attempt, reply_not_found
from audition.registry.voters import NO_KEY

MAX_EDIT_LENGTH = 20_000


class ChannelChat(ChatRequest):
    """A conversation for a channel to continue, and whose it is."""

    user_id: UserId = Field(
        None,
        description="Your app's own id for its user. Without it no user is sticky, and all count "
        "as one.",
    )


class ChannelReply(Reply):
    """A channel's reply, with the id that feedback refers to and the model that wrote it."""

    reply_id: str
    submission_id: str


def chat_with_channel(
    context: Context, name: str, request: ChannelChat, timeout: float
) -> ChannelReply:
    """Get a reply from one of a channel's members, or from another if that one fails."""
    from audition.runtime.caller import ServiceCaller

    stored_channel(context, name)
    failover = Failover(name, NO_KEY, NO_KEY, request.user_id or context.actor.name)
    while (routing := read_routings(context.registry).get(name)) and (
        record := failover.next_member(routing)
    ):
        member, reply = record.submission_id, None
        with failover.asking(record), ServiceCaller(record.require_endpoint(), member) as service:
            reply = service.chat(request.chat_only(), timeout)
        if reply:
            store_attempts(context, failover.answered(member, request, reply.model_output))
            return ChannelReply(**reply, reply_id=failover.reply_id, submission_id=member)
    store_attempts(context, failover.failures())
    raise failover.error()


def send_feedback(
    context: Context,
    reply_id: Annotated[Text, Field(description="On OpenAI's routes, it is the answer's `id`.")],
    kind: FeedbackKind,
    text: Annotated[
        Text | None,
        Field(
            description=f"For `edit`: the user's version, of up to {MAX_EDIT_LENGTH:,} characters."
        ),
    ] = None,
) -> Feedback:
    """Say what the user did with a channel's reply. Each kind counts once for each reply."""
    if kind not in get_args(FeedbackKind):
        fix = f"Use one of {', '.join(get_args(FeedbackKind))}."
        raise RefusedError("invalid_field", f"`kind` is {kind!r:.80}.", fix)
    text = (text or "").strip()
    if kind == "edit" and not 0 < len(text) <= MAX_EDIT_LENGTH:
        raise RefusedError(
            "invalid_field",
            f"An edit's `text` is blank, or longer than {MAX_EDIT_LENGTH:,} characters.",
            "Give the reply as the user has rewritten it.",
        )
    if not context.has_registry():
        raise reply_not_found(reply_id)
    replies = context.registry.channel_replies
    is_new = replies.add_feedback(reply_id, kind, text, context.actor.key_id)
    return Feedback(reply_id=reply_id, kind=kind, is_new=is_new)


def store_attempts(context: Context, attempts: Sequence[Attempt]) -> None:
    """Store the attempts, and roll back any champion that they show to be failing."""
    registry = context.registry
    registry.channel_replies.add(attempts)
    at_fault = {(each.channel, each.submission_id) for each in attempts if each.is_fault}
    for channel in registry.channels.all() if at_fault else ():
        is_suspect = (channel.name, channel.lineup.champion) in at_fault
        if is_suspect and roll_back_if_failing(registry, channel, "auto_promote"):
            announce(context)
