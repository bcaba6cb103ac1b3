"""The request that a service takes: a chat, with the fields that OpenAI's routes add."""

from pydantic import Field

from audition.inputs.fields import Text, validated
from audition.prompting.chat import ChatRequest
from audition.submission import GenerationParams
from audition.submission.schema import SamplingField


class ServiceRequest(ChatRequest):
    raw_prompt: Text | None = Field(None, description="Continue this text, in place of the chat.")
    begun: Text | None = Field(None, description="The reply's start. Only the rest is returned.")
    max_tokens: int | None = Field(None, ge=1, description="Applies if below the submission's.")
    stop: list[Text] = Field(default_factory=list, max_length=64, description="More stop words.")
    sampling: dict[SamplingField, float] = Field(default_factory=dict)

    def params(self, submitted: GenerationParams) -> GenerationParams:
        """Return the submission's settings, with this request's changes."""
        if not (self.max_tokens or self.sampling):
            return submitted
        most = min(self.max_tokens or submitted.output_tokens, submitted.output_tokens)
        return validated(GenerationParams, dict(submitted, **self.sampling, max_output_tokens=most))
