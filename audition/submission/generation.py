"""How candidates are sampled, and how the token budget fits a model's context."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from audition.errors import RefusedError
from audition.submission.fields import Text, Typed, mistake

DEFAULT_INPUT_TOKENS = 1024
DEFAULT_OUTPUT_TOKENS = 64


class GenerationParams(Typed):
    """How the candidate replies are sampled."""

    temperature: float = Field(1.0, ge=0, description="Higher is more varied; 0 is greedy.")
    top_p: float = Field(
        1.0, gt=0, le=1, description="Keep the likeliest tokens that add up to this probability."
    )
    min_p: float = Field(
        0.0, ge=0, le=1, description="Drop tokens below this share of the likeliest's probability."
    )
    top_k: int = Field(40, ge=1, description="Keep this many of the likeliest tokens.")
    presence_penalty: float = Field(
        0.0, ge=-2, le=2, description="Subtracted once from a token already in the reply."
    )
    frequency_penalty: float = Field(
        0.0, ge=-2, le=2, description="Subtracted for each time that a token is in the reply."
    )
    stopping_words: list[Annotated[Text, Field(min_length=1, max_length=200)]] = Field(
        default_factory=lambda: ["\n"],
        max_length=64,
        description="A reply ends before the first of these. Left out, it ends at a newline.",
    )
    # None, not the number, so that "left to the default" survives a form or a JSON round trip.
    max_input_tokens: int | None = Field(
        None, ge=1, description="The prompt's budget. Left out: 1024, or what the context allows."
    )
    max_output_tokens: int | None = Field(
        None, ge=1, description="The longest reply. Left out: 64, or what the context allows."
    )
    best_of: int = Field(8, ge=1, le=64, description="Candidates to sample and rank per reply.")

    @field_validator("*", mode="before")
    @classmethod
    def _is_not_a_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise mistake(f"is {str(value).lower()}", "Give a value, or leave the field out.")
        return value

    @field_validator("stopping_words", mode="before")
    @classmethod
    def _one_word_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def input_tokens(self) -> int:
        return self.max_input_tokens or DEFAULT_INPUT_TOKENS

    @property
    def output_tokens(self) -> int:
        return self.max_output_tokens or DEFAULT_OUTPUT_TOKENS

    def fitted(self, context: int | None) -> "GenerationParams":
        """Both budgets as numbers within `context`: a default shrinks, a given value does not."""
        inputs, outputs = self.input_tokens, self.output_tokens
        if context is not None:
            if self.max_output_tokens is None:
                outputs = max(1, min(outputs, context - (self.max_input_tokens or context // 2)))
            if self.max_input_tokens is None:
                inputs = max(1, min(inputs, context - outputs))
            if inputs + outputs > context:
                raise RefusedError(
                    "context_exceeded",
                    f"max_input_tokens ({inputs}) and max_output_tokens ({outputs}) add up to "
                    f"more than the model's context of {context} tokens.",
                    "Lower them, or leave them out to have them fitted.",
                )
        return self.model_copy(update={"max_input_tokens": inputs, "max_output_tokens": outputs})
