"""What a submitter may name and spend, and how their Hub token is taken and kept."""

import hashlib
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from audition.base.errors import RefusedError
from audition.base.limits import LIMITS_BLOCK, Limits
from audition.inputs.fields import mistake
from audition.operations.context import Actor, Context, forbidden
from audition.registry.ownership import refuse_over_quota
from audition.submission import Submission


def _is_text(token: Any) -> Any:
    if not isinstance(token, str):  # The usual complaint would quote it.
        raise mistake("is not text", "Send the token as a JSON string.")
    return token


HubToken = Annotated[str | None, BeforeValidator(_is_text)]
AS_PASSWORD: dict[str, Any] = {"format": "password", "writeOnly": True}


def anothers_fields(actor: Actor, submission: Submission) -> list[str]:
    """List the fields that name what is not the actor's."""
    is_anothers = {
        "developer_uid": not actor.is_admin and submission.developer_uid not in (None, actor.name),
        "hub_token_block": actor.is_remote
        and submission.hub_token_block not in (None, token_block(actor)),
    }
    return [field for field, wrong in is_anothers.items() if wrong]


def refuse_anothers_rights(actor: Actor, submission: Submission) -> None:
    fields = anothers_fields(actor, submission)
    if "developer_uid" in fields:
        raise forbidden(
            f"This key submits as {actor.name}, and `developer_uid` names another.",
            "Leave `developer_uid` out.",
        )
    if "hub_token_block" in fields:
        raise forbidden(
            "`hub_token_block` names a Secret block that is not yours.",
            "Clear it, and for a private repo send `hub_token` (--hub-token-from).",
        )


def max_active(context: Context) -> int | None:
    """How many models the actor may have running. It guards the GPUs, so it is read afresh."""
    if context.actor.is_admin:
        return None
    return context.stack.start().settings(Limits, LIMITS_BLOCK).max_active_models


def refuse_unless_quota_has_room(context: Context, adding: int) -> None:
    most = max_active(context)
    with context.registry.database.reading() as connection:
        refuse_over_quota(connection, context.actor.name, most, adding)


def token_block(actor: Actor) -> str:
    """The name of the Secret block that holds the actor's Hub token."""
    return f"hub-token-{private_name(actor, 'token')[:24]}"


def private_name(actor: Actor, text: str) -> str:
    """A name that no other actor's can equal, not even that of the operator's namesake."""
    return hashlib.sha256(ascii((actor.is_remote, actor.name, text)).encode()).hexdigest()


def checked_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{1,4096}", token.strip()):
        raise RefusedError(
            "hub_token_invalid",
            "The Hub token is empty, or has spaces or characters that no token has.",
            "Copy a read token from the Hub's settings.",
        )
    return token.strip()
