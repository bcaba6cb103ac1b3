"""Builds the prompt that a submission's service would, from what a check has learnt."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from audition.base.errors import RefusedError
from audition.checkpoint.checking.checked_repos import CheckedRepos
from audition.checkpoint.checking.defaults import formatter_for, resolved
from audition.checkpoint.checking.house import with_default_reward
from audition.checkpoint.checking.inspection import Inspection
from audition.prompting.chat import ChatRequest
from audition.prompting.guarding import any_of, guarded, unguarded
from audition.prompting.prompt import MAX_CHARACTERS_PER_TOKEN, build_prompt
from audition.prompting.rendering import Conversation, Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.records.checks import Preview
from audition.submission import Formatter, Submission
from audition.submission.location import is_house
from audition.submission.policy import Policy

REPLY = "[reply]"

_UNREAD = Inspection(problems=[])
# A tokenizer may put this many tokens before a text: BOS, and a space.
_OPENING_TOKENS = 2


def preview_of(
    submission: Submission,
    request: ChatRequest,
    repos: CheckedRepos,
    vocabulary: Vocabulary | None = None,
    *,
    shows_house: bool = True,
) -> Preview:
    """Preview a prompt. It is counted and cut to its budget only with the model's `vocabulary`.

    Without `shows_house`, the chat template of one of the operator's reward models is not shown.
    """
    submission = with_default_reward(submission, Policy(default_reward=repos.default_reward))
    inspections, notes = repos.inspections(submission), list[str]()
    model = inspections.get("model", _UNREAD)
    if model is _UNREAD and not isinstance(submission.formatter, Formatter):
        raise RefusedError(
            "check_needed",
            f"The prompt's format comes from {submission.model_repo}, which no finished check has "
            "read.",
            "Check this repo and revision and send that `check_id`, or choose another formatter.",
        )
    renderer = Renderer.of(formatter_for(submission, "model", model), model.chat_template)
    filled = resolved(submission, {**inspections, "model": model}, renderer).fitted(model.context)
    budget = filled.generation_params.input_tokens
    if vocabulary:
        prompt = build_prompt(request, renderer, vocabulary, budget)
        text, tokens = prompt.text, len(prompt.ids)
    else:
        marked = renderer.render(_guarded_chat(request, model))
        text, tokens = unguarded(marked), None
        notes += _on_cutting(marked, model, budget)
    if model is _UNREAD:
        notes.append(f"{submission.model_repo} is unchecked, so its context may lower the budget.")
    reward_input = None
    try:
        reward_input = _reward_input(submission, request, inspections.get("reward"), shows_house)
    except RefusedError as error:
        notes.append(f"The reward model's input is not shown. {error.message}")
    return Preview(model_input=text, input_tokens=tokens, reward_input=reward_input, notes=notes)


def _guarded_chat(request: ChatRequest, inspection: Inspection) -> Conversation:
    """Mark typed control tokens as a service does, since a template may look for them."""
    return Conversation.of(request, partial(guarded, controls=any_of(inspection.controls)))


def _on_cutting(marked: str, model: Inspection, budget: int) -> Iterator[str]:
    """Yield a note unless the prompt surely fits: no token stands for less than a byte."""
    # Splitting on a group leaves the control tokens at the odd places.
    pieces = re.split(any_of(model.controls), marked)
    controls, words = len(pieces) // 2, unguarded("".join(pieces[::2]))
    size = len(words.encode())
    most = max(size, len(unicodedata.normalize("NFKC", words).encode()))
    is_too_long = len(marked) > budget * MAX_CHARACTERS_PER_TOKEN
    if most + 2 * controls + _OPENING_TOKENS <= budget and not is_too_long:
        return
    about = controls + round(size / model.bytes_per_token)
    sizes = f"The prompt has roughly {about:,} tokens, and `max_input_tokens` is {budget:,}."
    if about > budget or is_too_long:
        yield f"{sizes} It is shown whole, but the service will probably cut it, oldest first."
    else:
        yield f"{sizes} It probably fits. If not, the service cuts it, oldest first."


def _reward_input(
    submission: Submission, request: ChatRequest, reward: Inspection | None, shows_house: bool
) -> str | None:
    repo = submission.reward_repo
    if not repo:
        return None
    if not (reward or isinstance(submission.reward_formatter, Formatter)):
        raise RefusedError("check_needed", f"No finished check has read {repo}.", "Check it.")
    reward = reward or _UNREAD
    choice = formatter_for(submission, "reward", reward)
    if choice == "tokenizer" and is_house(repo) and not shows_house:
        raise RefusedError("forbidden", f"{repo}'s template is the operator's.", "Ask an admin.")
    renderer = Renderer.of(choice, reward.chat_template)
    if not reward.own_format.closes_turns:
        renderer = replace(renderer, template=None)  # Its prompt, and then the bare reply.
    return unguarded(renderer.with_reply(_guarded_chat(request, reward), REPLY))
