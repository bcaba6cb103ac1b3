"""The verbs that find a submission by less than its whole id."""

import difflib
from collections.abc import Sequence

from audition.base.errors import RefusedError, listed
from audition.base.naming import is_submission_id
from audition.operations.context import Context
from audition.records import Status
from audition.records.names import SubmissionName


def names(context: Context) -> list[SubmissionName]:
    """List the ids and names of your submissions, oldest first. An admin gets everyone's."""
    # A shell calls this at each Tab, so it neither asks Prefect nor migrates the registry.
    if not context.actor.is_remote and context.registry.database.revision() is None:
        return []
    return context.registry.records.names(context.actor.developer)


def resolve(context: Context, name: str = "", strict: bool = False) -> SubmissionName:
    """Find the one submission of yours that has this id, this `model_name` or this prefix.

    With `strict`, which is for stopping a model, no match is preferred to another but an exact id.
    """
    name, known = name.strip(), names(context) if context.has_registry() else []
    try:
        return pick(name, known, strict=strict)
    except RefusedError as error:
        if error.code == "submission_not_found" and known and _is_channel(context, name):
            raise RefusedError(
                error.code,
                f"{name} is a channel, not a submission.",
                f"Use `audition channel chat {name}`, `audition channel show {name}` for its "
                f"members, or `audition cancel {name} --flow improve`.",
            ) from None
        raise


def pick(name: str, known: Sequence[SubmissionName], *, strict: bool) -> SubmissionName:
    """Choose the submission that `name` means, or refuse."""
    if not name:
        raise RefusedError(
            "submission_not_found",
            "The id is empty.",
            "If it comes from a variable, check that it is set. `audition list` shows the ids.",
        )
    for each in known:
        if each.submission_id == name:
            return each
    named = [each for each in known if each.model_name == name]
    # `m_v1` never means `m_v10`, and `teardown all` never means `allenai-olmo_v1`.
    is_prefix = not (is_submission_id(name) or name == "all")
    begun = [each for each in known if is_prefix and each.submission_id.startswith(name)]
    if strict:
        # The torn-down ones count, or a repeated teardown would move on to the next match.
        found = named + [each for each in begun if each.model_name != name]
    else:
        found = named or begun
        found = [each for each in found if each.status != Status.TORNDOWN] or found
    if len(found) == 1:
        return found[0]
    raise _ambiguous(name, found) if found else _unknown(name, known)


def _is_channel(context: Context, name: str) -> bool:
    """Only an admin may learn that."""
    return context.actor.is_admin and context.registry.channels.find(name) is not None


def _ambiguous(name: str, found: Sequence[SubmissionName]) -> RefusedError:
    live_first = sorted(found, key=lambda each: each.status != Status.TORNDOWN)[::-1]
    candidates = listed(f"{each.submission_id} ({each.status})" for each in live_first)
    return RefusedError(
        "ambiguous_submission", f"{name!r:.100} could be {candidates}.", "Give the whole id."
    )


def _unknown(name: str, known: Sequence[SubmissionName]) -> RefusedError:
    word = name[:100].lower()
    ids = {each.model_name.lower(): each.submission_id for each in known}
    ids |= {each.submission_id: each.submission_id for each in known}
    near = [ids[each] for each in difflib.get_close_matches(word, ids, n=1)]
    near = near or [each.submission_id for each in known if word in each.submission_id][-1:]
    return RefusedError(
        "submission_not_found",
        f"There is no submission {name!r:.100}.",
        f"Did you mean {near[0]}?" if near else "`audition list` shows the ids.",
    )
