"""Finds the files behind `reward_repo: house:NAME`."""

from collections.abc import Callable
from dataclasses import dataclass

from audition.checkpoint.reading.snapshot import Snapshot, pin
from audition.checkpoint.reading.source import HubAccess
from audition.records.rewards import HouseReward
from audition.submission import Submission
from audition.submission.location import HOUSE
from audition.submission.policy import Policy


@dataclass(frozen=True)
class House:
    """The operator's named reward models. Whoever submits, the operator's access reads them."""

    find: Callable[[str, str], HouseReward]
    """From a name and a version, or `main` for the latest."""
    access: HubAccess

    def pin(self, repo: str, revision: str, *, fingerprint: bool) -> tuple[Snapshot, str]:
        """Return the snapshot of a named model, and its version."""
        found = self.find(repo.removeprefix(HOUSE), revision)
        place, commits = found.location, found.commits
        snapshot = pin(place, "main", self.access, pinned=commits, fingerprint=fingerprint)
        return snapshot, found.version


def with_default_reward(submission: Submission, policy: Policy) -> Submission:
    if submission.reward_repo or submission.generation_params.best_of == 1:
        return submission
    return submission.model_copy(update={"reward_repo": policy.default_reward_repo})
