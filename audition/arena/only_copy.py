"""Checks whether a submission's weights could be converted again after a teardown."""

from collections.abc import Callable
from functools import partial

from audition.base.errors import AuditionError
from audition.checkpoint.reading.source import HubAccess
from audition.registry import Registry
from audition.submission.location import HOUSE, is_house, is_on_hub

AccessFor = Callable[[str | None, bool], HubAccess]
"""Gives access to the Hub, from a token block's name and whether the submission is remote."""

Ask = Callable[[str, Callable[[], object]], None]
"""Puts a question about a submission to the Hub, and raises if the answer is no or too late."""


def only_copy(
    registry: Registry, access_for: AccessFor, submission_id: str, ask: Ask | None = None
) -> str | None:
    """Say why the store may hold the only copy, or return None if the Hub has each commit.

    A folder or a fine-tune never counts as a second copy: it can be deleted at any time.
    """
    from audition.checkpoint.reading.snapshot import pin

    record, submissions = registry.records.get(submission_id), registry.submissions
    submission, commits = record.submission, submissions.commits(submission_id)
    stored = {
        "model": record.artifact_uri and submission.model_repo,
        "reward": record.reward_artifact_uri and submission.reward_repo,
    }
    for role, repo in stored.items():
        if not repo:
            continue
        if is_house(repo):  # The operator keeps its files, for as long as it has its name.
            if repo in (HOUSE + each.name for each in registry.house_rewards.all()):
                continue
            return f"{repo} has lost its name, and these may be its only weights"
        if not is_on_hub(repo):
            return f"its {role} weights did not come from the Hub, and may be the only copy"
        try:
            access = access_for(submission.hub_token_block, submissions.is_remote(submission_id))
            pinned = commits.get(role, {})
            question = partial(pin, repo, "main", access, pinned=pinned, fingerprint=False)
            ask(submission_id, question) if ask else question()
        except AuditionError as error:
            return f"its {role} weights cannot be had from the Hub again ({error.code})"
    return None
