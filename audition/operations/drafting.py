"""The verbs for a submission that is still being written. They read no repo, and start no run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from audition.base.errors import Problem, RefusedError
from audition.operations.check_runs import own_check
from audition.operations.context import Actor, Context
from audition.operations.runs import RunId
from audition.operations.submitters import anothers_fields
from audition.prefect_api import PrefectApi
from audition.prompting.chat import ChatRequest
from audition.records.checks import REPOS_ARTIFACT, PastedFields, Preview
from audition.submission import read_source
from audition.submission.pasting import given_fields, read_pasted

if TYPE_CHECKING:
    from audition.checkpoint.checking.checked_repos import CheckedRepos


def preview_prompt(
    context: Context,
    submission: Annotated[dict[str, Any], Field(description="A submission's fields.")],
    request: Annotated[dict[str, Any] | None, Field(description="A chat request's fields.")] = None,
    check_id: Annotated[
        RunId | None,
        Field(description="A finished check of the same repos. Their own formats need one."),
    ] = None,
) -> Preview:
    """Show the prompt that these settings make of a request, before any cut to the budget."""
    # Imported here, since they bring in the Hub's library.
    from audition.checkpoint.checking.checked_repos import CheckedRepos
    from audition.checkpoint.checking.preview import preview_of

    parsed, chat = read_source(submission, hub_only=True), ChatRequest.checked(request or {})
    api, actor = context.stack.start(), context.actor
    try:
        repos = _checked_repos(api, actor, check_id) if check_id else CheckedRepos()
    except _NothingPublishedError:
        repos = CheckedRepos()
    found = preview_of(parsed.submission, chat, repos, shows_house=actor.is_admin)
    return found.model_copy(update={"notes": [*parsed.notes, *found.notes]})


def read_text(
    context: Context,
    text: Annotated[
        str, Field(description="A submission file, a Chaiverse page, a repo or its Hub address.")
    ],
) -> PastedFields:
    """Read pasted text as a submission's fields, which this key can submit as they are."""
    parsed = read_pasted(text)
    fields, notes = given_fields(parsed.submission), list(parsed.notes)
    for name in anothers_fields(context.actor, parsed.submission):
        notes.append(f"Left out `{name}`, since {fields.pop(name)} is not yours.")
    return PastedFields(fields=fields, notes=notes)


@contextmanager
def explaining_unread(problems: Sequence[Problem]) -> Iterator[None]:
    """If a preview needs a repo that its check could not read, refuse with the check's problems."""
    try:
        yield
    except RefusedError as error:
        if error.code == "check_needed" and problems:
            raise RefusedError.of(problems) from None
        raise


class _NothingPublishedError(Exception):
    """The check has not read its repos. Unlike a result, an exception is not cached."""


@lru_cache(maxsize=64)
def _checked_repos(api: PrefectApi, actor: Actor, check_id: str) -> "CheckedRepos":
    from audition.checkpoint.checking.checked_repos import CheckedRepos

    own_check(api, actor, check_id)
    if not (document := api.document(check_id, REPOS_ARTIFACT)):
        raise _NothingPublishedError
    return CheckedRepos.model_validate_json(document)
