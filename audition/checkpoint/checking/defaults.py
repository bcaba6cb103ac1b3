"""Fills in the settings whose defaults depend on a submission's models, and says what follows."""

from collections.abc import Iterator, Mapping

from audition.checkpoint.checking.inspection import Inspection
from audition.checkpoint.checking.labels import Labels
from audition.checkpoint.recipe import Role
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Conversation, Renderer
from audition.submission import Formatter, FormatterChoice, Submission


def formatter_for(
    submission: Submission, role: Role, inspection: Inspection | None
) -> FormatterChoice:
    own = inspection.own_format.formatter if inspection else Formatter()
    # Trainers that use the chat template make one label. A classifier with two only inherits it.
    labels = _labels(inspection) if role == "reward" else None
    if labels and len(labels.names) == 2:
        own = Formatter()
    return _given_formatter(submission, role) or own


def resolved(
    submission: Submission, inspections: Mapping[Role, Inspection], renderer: Renderer
) -> Submission:
    """Return the submission with the defaults that depend on its models filled in."""
    params = submission.generation_params.resolved(
        has_end_of_turn=renderer.end_of_turn is not None, has_reward=bool(submission.reward_repo)
    )
    if _may_think(inspections["model"], renderer):
        params = params.with_room_to_think(inspections["model"].context)
    return submission.model_copy(
        update={
            "formatter": formatter_for(submission, "model", inspections["model"]),
            "reward_formatter": formatter_for(submission, "reward", inspections.get("reward")),
            "generation_params": params,
        }
    )


def notes_on_defaults(
    given: Submission, filled: Submission, inspections: Mapping[Role, Inspection]
) -> Iterator[str]:
    """Yield what a submitter should know about the defaults that were chosen."""
    for role, inspection in inspections.items():
        if inspection.own_format.note and not _given_formatter(given, role):
            yield inspection.own_format.note
    best_of = given.generation_params.best_of or 1
    if best_of > 1 and not given.reward_repo:
        yield (
            f"With no reward model, the likeliest of the {best_of} candidates wins, which favours "
            "bland replies over those in character. Give a `reward_repo`, or leave `best_of` out."
        )
    labels = _labels(inspections.get("reward"))
    if labels and (note := labels.note(str(given.reward_repo))):
        yield note
    if tokens := filled.generation_params.thinking_tokens:
        yield (
            f"The model may think for up to {tokens:,} tokens (max_thinking_tokens) before each "
            "reply. The thought is never shown or ranked."
        )


def _given_formatter(submission: Submission, role: Role) -> FormatterChoice | None:
    return submission.formatter if role == "model" else submission.reward_formatter


def _labels(reward: Inspection | None) -> Labels | None:
    return Labels.of(reward.recipe.config) if reward and reward.recipe else None


def _may_think(model: Inspection, renderer: Renderer) -> bool:
    prompt = renderer.render(Conversation.of(ChatRequest().followed_by("User", "Hello")))
    if model.thinking.opened_by(prompt):
        return True
    is_off = renderer.template is not None and renderer.template.can_stop_thinking
    return bool(model.thinking.own) and not is_off
