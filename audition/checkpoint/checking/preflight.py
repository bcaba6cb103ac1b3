"""Checks a whole submission without its weights, and plans its artifacts."""

import importlib.util
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from audition.base.errors import Problem, RefusedError
from audition.checkpoint.checking.defaults import formatter_for, notes_on_defaults, resolved
from audition.checkpoint.checking.house import (
    House,
    suggesting_prefix,
    under_its_name,
    with_default_reward,
)
from audition.checkpoint.checking.inspection import Inspection, collecting, inspect
from audition.checkpoint.checking.labels import OPEN_TURN
from audition.checkpoint.checking.placement import Footprint
from audition.checkpoint.checking.sizing import estimate, footprint
from audition.checkpoint.reading.snapshot import Snapshot, pin
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Recipe, Role
from audition.checkpoint.samples import calibration_texts
from audition.prompting.rendering import Renderer
from audition.records import CheckReport, Estimate, Placement, human_bytes
from audition.submission import GenerationParams, Submission
from audition.submission.location import is_folder, is_house, is_on_hub
from audition.submission.policy import Policy

Inspector = Callable[[Snapshot, Role, str, HubAccess], Inspection]
Commits = dict[str, dict[str, str]]  # role, then repo


@dataclass
class Preflight:
    """What preflight found. The recipes and sizes are complete only if there are no problems."""

    submission: Submission
    """The submission with its defaults filled in, and its token budgets fitted to the context."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    commits: Commits = field(default_factory=dict)
    recipes: dict[Role, Recipe] = field(default_factory=dict)
    estimate: Estimate | None = None
    footprint: Footprint | None = None
    quantized_share: float | None = None
    inspections: dict[Role, Inspection] = field(default_factory=dict)

    def report(self, placement: Placement | None) -> CheckReport:
        return CheckReport(
            ok=not self.problems,
            problems=self.problems,
            notes=self.notes,
            submission=self.submission,
            estimate=self.estimate,
            quantized_share=self.quantized_share,
            placement=placement,
        )


def preflight(
    submission: Submission,
    access: HubAccess,
    policy: Policy,
    house: House | None = None,
    *,
    commits: Mapping[str, Mapping[str, str]] | None = None,
    fingerprint: bool = True,
    inspector: Inspector = inspect,
) -> Preflight:
    own_reward, submission = submission.reward_repo, with_default_reward(submission, policy)
    result = Preflight(submission.fitted(None))
    if submission.reward_repo and not own_reward:
        result.notes.append(
            f"{submission.reward_repo} is the operator's default reward model. To have none, set "
            "`best_of: 1`."
        )
    inspections = result.inspections
    renderers: dict[Role, Renderer] = {}
    for role, location, revision in repos_of(submission):
        with collecting(result.problems):
            pinned = (commits or {}).get(role, {})
            if house and is_house(location):
                version = pinned.get(location, revision)
                snapshot, version = house.pin(location, version, fingerprint=fingerprint)
                result.commits[role], reader = {location: version}, house.access
            else:
                with suggesting_prefix(house, location):
                    snapshot = pin(
                        location, revision, access, pinned=pinned, fingerprint=fingerprint
                    )
                result.commits[role], reader = snapshot.commits(), access
            if not is_on_hub(location) and revision != "main":
                result.notes.append(f"The revision {revision} is ignored: {location} is a folder.")
            profile = submission.quantization if role == "model" else "none"
            inspection = inspector(snapshot, role, profile, reader)
            if is_house(location):
                inspection = under_its_name(inspection, snapshot.location, location)
            inspections[role] = inspection
            result.problems += inspection.problems
            result.notes += inspection.notes
            if inspection.has_tokenizer:
                choice = formatter_for(submission, role, inspection)
                renderers[role] = Renderer.of(choice, inspection.chat_template)
                if recipe := _recipe(inspection, renderers[role], policy):
                    result.recipes[role] = recipe
    if "model" in renderers:
        with collecting(result.problems):
            given, submission = submission, resolved(submission, inspections, renderers["model"])
            result.notes += notes_on_defaults(given, submission, inspections)
        result.submission = submission.fitted(None)
    if model := inspections.get("model"):
        with collecting(result.problems):
            result.submission = submission.fitted(model.context)
            params = result.submission.generation_params
            if params != submission.generation_params.fitted(None):
                result.notes.append(
                    f"To fit the model's context of {model.context:,} tokens, the budgets are "
                    f"{params.input_tokens:,} tokens in and {params.output_tokens:,} out."
                )
    if model and not result.problems:
        result.quantized_share = model.quantized_share
        params = GenerationParams.model_validate(result.submission.generation_params)
        result.estimate = estimate(inspections, result.recipes, params)
        result.footprint = footprint(inspections, result.recipes, params)
        with collecting(result.problems):
            _refuse_over_limit(result.estimate, policy)
    return result


def refuse_without_room(recipes: Sequence[Recipe], folder: Path) -> None:
    """Refuse unless `folder` has room for the artifacts and their downloaded sources together."""
    fetched = (file for recipe in recipes for file in recipe.files if not is_folder(file.location))
    free_bytes = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    needed = sum(file.size for file in fetched) + sum(recipe.stored_bytes for recipe in recipes)
    if needed > free_bytes:
        raise RefusedError(
            "too_large",
            f"Converting needs {human_bytes(needed)} of disk, and {folder} has "
            f"{human_bytes(free_bytes)} free.",
            "Free some space, tear down other submissions, or submit a smaller model.",
        )


def repos_of(submission: Submission) -> list[tuple[Role, str, str]]:
    """List the role, location and revision of each repo that the submission names."""
    repos: list[tuple[Role, str, str]] = [("model", submission.model_repo, submission.revision)]
    if submission.reward_repo:
        repos.append(("reward", submission.reward_repo, submission.reward_revision))
    return repos


def _recipe(inspection: Inspection, renderer: Renderer, policy: Policy) -> Recipe | None:
    """Complete the inspection's recipe with what depends on the submission's formatter."""
    recipe = inspection.recipe
    is_open = renderer.template and not inspection.own_format.closes_turns
    if recipe and recipe.role == "reward" and is_open:
        return recipe.model_copy(update={"config": recipe.config | {OPEN_TURN: True}})
    if not recipe or not recipe.scheme.calibrated:
        return recipe
    if importlib.util.find_spec("llmcompressor") is None:
        raise RefusedError(
            "extra_missing",
            "`gptq-w4` needs llmcompressor, which is not installed.",
            'Install Audition with its `gptq` extra (`pip install ".[gptq]"`), or use `w4`.',
        )
    calibration = {
        "calibration": calibration_texts(policy.calibration_file, renderer),
        "calibration_tokens": min(policy.calibration_tokens, inspection.context or 2**31),
    }
    return recipe.model_copy(update=calibration)


def _refuse_over_limit(sizes: Estimate, policy: Policy) -> None:
    limit = policy.max_download_gb * 1e9
    if sizes.download_bytes > limit:
        raise RefusedError(
            "too_large",
            f"The submission's files come to {human_bytes(sizes.download_bytes)}, and the "
            f"limit is {human_bytes(limit)}.",
            "Submit a smaller model, or raise the limit: `audition config set "
            "policy.max_download_gb=N`.",
        )
