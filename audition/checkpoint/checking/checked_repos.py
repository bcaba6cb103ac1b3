"""What a check has learnt of its repos that decides a prompt. It holds no tokenizer."""

from collections.abc import Mapping

from pydantic import Field

from audition.checkpoint.checking.inspection import Inspection
from audition.checkpoint.checking.preflight import Preflight, repos_of
from audition.checkpoint.recipe import Plain, Role
from audition.submission import Submission
from audition.submission.policy import Policy


class CheckedRepo(Plain):
    location: str
    revision: str
    inspection: Inspection


class CheckedRepos(Plain):
    by_role: dict[Role, CheckedRepo] = Field(default_factory=dict)
    default_reward: str | None = None
    """That of the operator's policy."""

    @classmethod
    def of(cls, found: Preflight, policy: Policy) -> "CheckedRepos":
        by_role = {
            role: CheckedRepo(location=location, revision=revision, inspection=_without_plan(read))
            for role, location, revision in repos_of(found.submission)
            if (read := found.inspections.get(role)) and read.has_tokenizer
        }
        return cls(by_role=by_role, default_reward=policy.default_reward)

    def inspections(self, submission: Submission) -> Mapping[Role, Inspection]:
        """Return the inspections of those repos that the submission still names."""
        return {
            role: checked.inspection
            for role, location, revision in repos_of(submission)
            if (checked := self.by_role.get(role))
            and (checked.location, checked.revision) == (location, revision)
        }


def _without_plan(inspection: Inspection) -> Inspection:
    """Drop the lists of files and tensors, which can run to megabytes. The config stays."""
    lists: dict[str, list[object]] = {"side_files": [], "weight_files": [], "shards": []}
    recipe = inspection.recipe and inspection.recipe.model_copy(update=lists)
    return inspection.model_copy(update={"recipe": recipe})
