"""The verbs that make and revoke the gateway's keys."""

from audition.operations.context import Context
from audition.records.keys import Key, NewKey
from audition.registry.keys import checked_owner, key_not_found


def create_key(context: Context, name: str, role: str) -> NewKey:
    name, role = checked_owner(name, role)
    key = context.get_or_create_registry().keys.create(name, role)
    url = context.gateway_url
    # The key goes in the fragment, which a browser sends to no server and so into no log.
    return key.model_copy(update={"sign_in_url": url and f"{url}/sign-in#key={key.key}"})


def list_keys(context: Context) -> list[Key]:
    return context.registry.keys.list() if context.has_registry() else []


def revoke_key(context: Context, key_id: str) -> Key:
    if not context.has_registry():
        raise key_not_found()
    return context.registry.keys.revoke(key_id)
