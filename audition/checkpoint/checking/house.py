"""Finds the files behind `reward_repo: house:NAME`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from audition.base.errors import RefusedError
from audition.checkpoint.checking.inspection import Inspection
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

    def has(self, name: str) -> bool:
        try:
            self.find(name, "main")
        except RefusedError:
            return False
        return True

    def pin(self, repo: str, revision: str, *, fingerprint: bool) -> tuple[Snapshot, str]:
        """Return the snapshot of a named model, and its version."""
        found = self.find(repo.removeprefix(HOUSE), revision)
        place, commits = found.location, found.commits
        try:
            snapshot = pin(place, "main", self.access, pinned=commits, fingerprint=fingerprint)
        except RefusedError as error:  # Its words would say where the model lies.
            raise RefusedError(
                "reward_unavailable",
                f"{repo} can no longer be read ({error.code}).",
                "The operator should put back what `audition reward list` names, or set it anew.",
            ) from None
        return snapshot, found.version


@contextmanager
def suggesting_prefix(house: House | None, repo: str) -> Iterator[None]:
    """If the Hub refuses a repo that has a named model's name, say that `house:` is missing."""
    try:
        yield
    except RefusedError as error:
        if house and house.has(repo):
            fix = f"For the operator's reward model of that name, write `{HOUSE}{repo}`."
            raise RefusedError(error.code, error.message, fix) from None
        raise


def under_its_name(inspection: Inspection, location: str, repo: str) -> Inspection:
    """Reword what a submitter reads of a named model, so that it does not say where that lies."""
    problems = [replace(p, message=p.message.replace(location, repo)) for p in inspection.problems]
    notes = [note.replace(location, repo) for note in inspection.notes]
    return inspection.model_copy(update={"problems": problems, "notes": notes})


def with_default_reward(submission: Submission, policy: Policy) -> Submission:
    if submission.reward_repo or submission.generation_params.best_of == 1:
        return submission
    return submission.model_copy(update={"reward_repo": policy.default_reward_repo})
