"""The verbs that make and revoke the gateway's keys, which are an admin's."""

from audition.operations.context import Context, forbidden
from audition.records.keys import Key, KeyRole, NewKey
from audition.registry.keys import checked_owner, key_not_found


def create_key(context: Context, name: str, role: str) -> NewKey:
    """Make a key, which is shown this once. An admin's key cannot be made through the gateway."""
    name, role = checked_owner(name, role)
    # Or a stolen cookie could become a lasting admin.
    if role == KeyRole.ADMIN and context.actor.is_remote:
        raise forbidden(
            "An admin's key cannot be made through the gateway.",
            "On the installation's own machine, run `audition keys create NAME --role admin`.",
        )
    return context.get_or_create_registry().keys.create(name, role)


def list_keys(context: Context) -> list[Key]:
    """List the keys, oldest first. Invites' guests are left out."""
    return context.registry.keys.list() if context.has_registry() else []


def revoke_key(context: Context, key_id: str) -> Key:
    """Revoke a key at once, and sign out the browsers that use it."""
    if not context.has_registry():
        raise key_not_found()
    return context.registry.keys.revoke(key_id)
