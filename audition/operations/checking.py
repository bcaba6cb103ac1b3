"""The verbs that run a deploy's preflight in the caller's process, with the operator's blocks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from audition.checkpoint.checking.checked_repos import CheckedRepos
from audition.checkpoint.checking.house import House
from audition.checkpoint.checking.inspection import Inspection, collecting, inspect
from audition.checkpoint.checking.preflight import preflight, refuse_without_room
from audition.checkpoint.checking.preview import preview_of
from audition.checkpoint.reading.rate_limits import Patience
from audition.checkpoint.reading.snapshot import Snapshot
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role
from audition.embedded.inspecting import inspected_by_runner
from audition.inputs.block_values import block_settings
from audition.operations.context import Context
from audition.operations.drafting import explaining_unread
from audition.operations.saved_blocks import SavedBlocks
from audition.operations.submitters import checked_token
from audition.prompting.chat import ChatRequest
from audition.prompting.vocabulary import Vocabulary
from audition.records import CheckReport
from audition.records.checks import Preview
from audition.registry.house_rewards import version_among
from audition.runtime.settings import CLUSTER_BLOCK, ClusterSettings
from audition.submission import Submission
from audition.submission.location import is_stored
from audition.submission.policy import POLICY_BLOCK, Policy


@dataclass(frozen=True)
class _Checked:
    report: CheckReport
    repos: CheckedRepos
    vocabulary: Vocabulary | None
    """The tokenizer of the model that was inspected last."""


def check(context: Context, submission: Submission, hub_token: str | None) -> CheckReport:
    (report,) = check_all(context, [submission], hub_token)
    return report


def check_all(
    context: Context, submissions: Sequence[Submission], hub_token: str | None = None
) -> Iterator[CheckReport]:
    """Check each submission in turn. A repo that several name is inspected once."""
    return (each.report for each in _checked(context, submissions, hub_token))


def check_and_preview(
    context: Context, submission: Submission, request: ChatRequest, hub_token: str | None
) -> Preview:
    """Show a request's prompt, counted and cut by the tokenizer that the check has loaded."""
    (checked,) = _checked(context, [submission], hub_token, with_vocabulary=True)
    with explaining_unread(checked.report.problems):
        return preview_of(submission, request, checked.repos, checked.vocabulary)


def _checked(
    context: Context,
    submissions: Sequence[Submission],
    hub_token: str | None,
    *,
    with_vocabulary: bool = False,
) -> Iterator[_Checked]:
    hub_token = None if hub_token is None else checked_token(hub_token)
    named = context.registry.house_rewards.all() if context.has_registry() else []
    repos = [repo or "" for each in submissions for repo in (each.model_repo, each.reward_repo)]
    repos += [each.location for each in named]
    with context.stack.reading_blocks() as api:
        blocks = SavedBlocks(context.home, api)
        names = {each.hub_token_block for each in submissions} | {None}
        accesses = {name: blocks.hub_access(None if hub_token else name) for name in names}
        bucket = blocks.bucket() if any(map(is_stored, repos)) else None
        policy = blocks.settings(Policy, POLICY_BLOCK)
        cluster, scratch = blocks.values(CLUSTER_BLOCK), blocks.scratch()
    cluster.pop("credentials", None)
    patience = Patience.saying(logging.getLogger(__name__).warning)
    inspected: dict[tuple[str, Role, str], Inspection] = {}
    vocabularies: dict[Role, Vocabulary] = {}

    def inspect_once(snapshot: Snapshot, role: Role, profile: str, access: HubAccess) -> Inspection:
        key = (snapshot.model_dump_json(), role, profile)
        if key not in inspected:
            keep = partial(vocabularies.__setitem__, role)
            asked = (snapshot, role, profile, access)
            warm = None if with_vocabulary else inspected_by_runner(context.home, *asked)
            inspected[key] = warm or inspect(*asked, keep)
        return inspected[key]

    operators = replace(accesses[None], store=lambda: bucket, patience=patience)
    house = House(partial(version_among, named), operators)
    for submission in submissions:
        access = accesses[submission.hub_token_block]
        token = hub_token or access.token
        access = replace(access, token=token, store=lambda: bucket, patience=patience)
        found = preflight(
            submission, access, policy, house, fingerprint=False, inspector=inspect_once
        )
        placement = None
        with collecting(found.problems):
            if not cluster:
                refuse_without_room(list(found.recipes.values()), scratch)
            elif found.footprint:
                settings = block_settings(ClusterSettings, CLUSTER_BLOCK, cluster)
                placement = settings.place(found.footprint, found.submission)
        checked_repos = CheckedRepos.of(found, policy)
        yield _Checked(found.report(placement), checked_repos, vocabularies.get("model"))
