"""Builds a request's prompt: from its chat or raw text, then any reply that has been begun."""

import asyncio
from dataclasses import dataclass

from audition.base.errors import RefusedError
from audition.prompting.prompt import MAX_CHARACTERS_PER_TOKEN, Prompt, build_prompt, quick_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.service_request import ServiceRequest
from audition.prompting.vocabulary import Vocabulary
from audition.submission import GenerationParams


@dataclass(frozen=True)
class Prompter:
    renderer: Renderer
    vocabulary: Vocabulary
    submitted: GenerationParams

    async def prompt_and_params(self, order: ServiceRequest) -> tuple[Prompt, GenerationParams]:
        """Return what the model continues, and the settings with the budgets that are left."""
        prompt = await self._prompt(order, self.submitted.input_tokens)
        params = order.params(self.submitted)
        if not order.begun:
            return prompt, params
        begun = await asyncio.to_thread(self._begun_ids, order.begun)
        between = self._before_the_reply(order, prompt)
        added = [*self.vocabulary.encode_after("\n", between), *begun]
        left = max(1, params.output_tokens - len(begun))
        room = self.submitted.total_tokens - len(added) - left
        if room < 1:
            raise self._begun_too_long()
        if len(prompt.ids) > room:
            prompt = await self._prompt(order, room)
        prompt = Prompt(prompt.text + between + order.begun, [*prompt.ids, *added])
        budgets = {
            "max_input_tokens": len(prompt.ids),
            "max_thinking_tokens": 0,
            "max_output_tokens": left,
        }
        return prompt, params.model_copy(update=budgets)

    async def _prompt(self, order: ServiceRequest, budget: int) -> Prompt:
        if order.raw_prompt is not None:
            return await asyncio.to_thread(_as_written, order.raw_prompt, self.vocabulary, budget)
        needs = (order, self.renderer, self.vocabulary, budget)
        # Handing a short prompt to a thread would cost as much as making it.
        return quick_prompt(*needs) or await asyncio.to_thread(build_prompt, *needs)

    def _begun_ids(self, begun: str) -> list[int]:
        if len(begun) > self.submitted.total_tokens * MAX_CHARACTERS_PER_TOKEN:
            raise self._begun_too_long()
        return self.vocabulary.encode_after("\n", self.vocabulary.guard(begun))

    def _before_the_reply(self, order: ServiceRequest, prompt: Prompt) -> str:
        """Return the markup that a model writes between this prompt and a reply with no thought."""
        thinking = self.vocabulary.thinking
        is_own_format = self.renderer.template and order.raw_prompt is None
        return thinking.skipped_after(prompt.text) or (thinking.lead if is_own_format else "")

    def _begun_too_long(self) -> RefusedError:
        return RefusedError(
            "context_exceeded",
            f"`begun` fills all of this model's {self.submitted.total_tokens:,} tokens.",
            "Ask for a new reply, without `begun`.",
        )


def _as_written(text: str, vocabulary: Vocabulary, budget: int) -> Prompt:
    """Encode a prompt that the caller has formatted, and read its control tokens as such."""
    if len(text) <= budget * MAX_CHARACTERS_PER_TOKEN:
        ids = vocabulary.opened(vocabulary.encode(text)) or vocabulary.encode("\n")
        if len(ids) <= budget:
            return Prompt(text, ids)
    raise RefusedError(
        "context_exceeded",
        f"The prompt is longer than this model's {budget:,} tokens of input.",
        f"Set the client's context size to {budget}, or resubmit with a higher max_input_tokens.",
    )
