"""Answers a chat request: builds the prompt, generates candidates, and ranks them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from audition.base.errors import PermanentError, RefusedError
from audition.prompting.chat import Candidate, OnText, Reply
from audition.prompting.prompt import Prompt
from audition.prompting.rendering import Renderer
from audition.prompting.service_request import ServiceRequest
from audition.serving.candidates import Candidates, ending_for
from audition.serving.completion import Completion
from audition.serving.pieces import Pieces
from audition.serving.prefixes import UNREMEMBERED
from audition.serving.prompter import Prompter
from audition.serving.spec import Variant

if TYPE_CHECKING:
    from audition.serving.models import LoadedModels


class Responder:
    """One variant's way of answering, on models that others share."""

    def __init__(self, models: "LoadedModels", variant: Variant) -> None:
        self._params, self._submission_id = variant.generation_params, variant.submission_id
        self._engine, self._known_ids = models.engine, models.known_ids
        self._vocabulary = vocabulary = models.vocabulary
        renderer = Renderer.of(variant.formatter, vocabulary.chat_template)
        self._prompter = Prompter(renderer, vocabulary, self._params)
        words = self._params.stopping_words
        ending = ending_for(vocabulary, renderer, models.end_of_text, words)
        # A config may name -1 as its EOS, and a tokenizer may have more tokens than its model.
        stop_ids = frozenset(n for n in ending.stop_ids if n in self._known_ids)
        self._ending = replace(ending, stop_ids=stop_ids)
        self._reward = models.reward and models.reward.with_formatter(variant.reward_formatter)

    async def reply(
        self, order: ServiceRequest, caller: str | None = "", on_text: OnText | None = None
    ) -> Reply:
        """Answer a request. Only the same submission's and `caller`'s cached prompts are used.

        With no caller, the prompt is not kept. If there is nothing to rank, `on_text` gets the
        start of the reply in pieces, while it is generated.
        """
        own = self._submission_id
        caller = f"{UNREMEMBERED}{own}" if caller is None else f"{own} {caller}"
        prompt, params = await self._prompter.prompt_and_params(order)
        self._refuse_unknown_token(prompt)
        ending = self._ending.also_at(order.stop)
        if order.begun:
            ending = ending.continuing(order.begun)
        pieces = Pieces(on_text) if on_text and params.best_of == 1 else None
        candidates = Candidates(self._engine, self._vocabulary, ending, params, caller, pieces)
        completions = await candidates.after(prompt, order.seed)
        texts = [ending.begun + completion.text for completion in completions]
        scores = [completion.mean_log_probability for completion in completions]
        if self._reward:
            scores = await self._engine.compute(partial(self._reward.score, order, texts, caller))
        places = ranking(texts, scores)
        best = completions[places[0]]
        return Reply(
            model_input=prompt.text,
            model_output=best.text,
            candidates=[_candidate(completions[n], scores[n]) for n in places],
            finish_reason=best.finish_reason,
            input_tokens=len(prompt.ids),
            output_tokens=best.tokens,
            thinking_tokens=best.thinking_tokens,
        )

    def _refuse_unknown_token(self, prompt: Prompt) -> None:
        """Refuse a token with no embedding. Either engine would fail its whole batch for it."""
        last = max(prompt.ids, default=0)
        if last not in self._known_ids:
            token = self._vocabulary.continuation([last])
            raise RefusedError(
                "tokenizer_mismatch",
                f"The prompt has the token {token!r}, for which the model has no embedding.",
                "Leave that token out of the prompt and of the formatter.",
            )


def ranking(texts: Sequence[str], scores: Sequence[float]) -> list[int]:
    """Return the candidates' indices, best first. A blank one comes last, whatever its score."""
    if not all(map(math.isfinite, scores)):
        raise PermanentError(
            "weights_not_finite",
            "The reward model's scores overflow to NaN or infinity.",
            "Choose another reward model.",
        )
    return sorted(range(len(texts)), key=lambda n: (not texts[n].strip(), -scores[n]))


def _candidate(completion: Completion, score: float) -> Candidate:
    return Candidate(
        text=completion.text,
        score=score,
        finish_reason=completion.finish_reason,
        trimmed=completion.trimmed,
    )
