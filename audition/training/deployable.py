"""Checks that a fine-tune's result can be deployed: before it is trained, and after."""

from audition.base.errors import PermanentError, Problem, RefusedError
from audition.checkpoint.checking.inspection import collecting, inspect
from audition.checkpoint.reading.snapshot import pin
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.rendering import Renderer
from audition.submission import Submission, parse_submission
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec


def stand_in_submission(finetune: Finetune) -> Submission:
    """Return the submission that the fine-tune will make, with the base in its result's place."""
    fields = finetune.submission_fields(finetune.base_model)
    if finetune.objective == "reward":
        fields["reward_repo"] = None
    else:
        fields["revision"] = finetune.revision
        fields["hub_token_block"] = finetune.hub_token_block or fields.get("hub_token_block")
    return parse_submission(fields).submission


def check_trained_model(location: str, spec: TrainingSpec, access: HubAccess) -> None:
    """Raise unless the result passes preflight's check, as the kind of model it was trained as."""
    problems: list[Problem] = []
    with collecting(problems):
        snapshot = pin(location, "main", access, pinned={}, fingerprint=False)
        inspection = inspect(snapshot, spec.role, "none", access)
        problems += inspection.problems
        if inspection.has_tokenizer:
            Renderer.of(spec.formatter, inspection.chat_template)
    if problems:
        raise PermanentError(
            "result_invalid",
            f"{location} does not pass the check. {RefusedError.of(problems).message}",
            "It is kept. Unless it was changed meanwhile, report this as a fault in Audition.",
        )
