"""OpenAI's request bodies, and what each asks of a service."""

import re
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BeforeValidator, ConfigDict, Field

from audition.base.errors import Problem, RefusedError
from audition.inputs.fields import Text, Typed, mistake, validated
from audition.prompting.openai_messages import CompletionMessage, chat_fields
from audition.prompting.service_request import ServiceRequest
from audition.submission import Submission
from audition.submission.schema import SamplingField

# These promise another kind of answer, so ignoring them would mislead. Each has its idle values.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "tool_choice": ("auto", "none"),
    "function_call": ("auto", "none"),
    "audio": (),
    "response_format": ({"type": "text"},),
    "echo": (False,),
    "suffix": ("",),
}
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_SAMPLING = get_args(SamplingField)
_MOST_IGNORED = 100


def _one_prompt(prompt: Any) -> Any:
    if not isinstance(prompt, list):
        return prompt
    if len(prompt) != 1 or not isinstance(prompt[0], str):
        raise mistake("is a batch, or token ids", "Send one prompt, as text.")
    return prompt[0]


class StreamOptions(Typed):
    model_config = ConfigDict(extra="ignore")

    include_usage: bool = False


class OpenAIRequest(Typed):
    """Fields that have no effect are named in the answer's `Audition-Ignored` header."""

    model_config = ConfigDict(extra="allow")

    model: Text = Field(description="A channel's name, or a submission's id.")
    stream: bool = Field(
        False,
        description="With `best_of: 1`, tokens come as they are made. Otherwise, once ranked.",
    )
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    seed: int | None = None
    stop: Annotated[list[Text], Field(max_length=64)] | Text = Field(default_factory=list)
    max_tokens: int | None = Field(None, ge=1, description="Applies if below the submission's.")
    max_completion_tokens: int | None = Field(None, ge=1, description="The same.")
    user: Text | None = Field(
        None, description="Your app's user, who gets a prompt cache apart. A channel's `user_id`."
    )
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None

    def order(self, submission: Submission) -> ServiceRequest:
        allowed = set[str](submission.request_overrides)
        sampling = self.model_dump(include=allowed, exclude_none=True)
        if sampling.get("top_k") in (0, -1):  # How vLLM's clients switch it off.
            sampling["top_k"] = 2**31 - 1
        limits = self.model_dump(include=set(_TOKEN_LIMITS), exclude_none=True)
        changes = {
            "stop": [self.stop] if isinstance(self.stop, str) else self.stop,
            "max_tokens": min(limits.values(), default=None),
            "sampling": sampling,
        }
        given = {name: value for name, value in changes.items() if value}
        return validated(ServiceRequest, {**self._input(), "seed": self.seed, **given})

    def ignored(self, submission: Submission) -> list[str]:
        """The fields that ask for something other than what the reply gets."""
        params = submission.generation_params
        names = [
            name for name in _TOKEN_LIMITS if (getattr(self, name) or 0) > params.output_tokens
        ]
        names += [
            name
            for name in _SAMPLING
            if name not in submission.request_overrides
            and getattr(self, name) not in (None, getattr(params, name))
        ]
        # A name goes into a header only if it is plainly a field's.
        names += [
            name
            for name, value in (self.model_extra or {}).items()
            if value and name not in _UNSUPPORTED and re.fullmatch(r"\w{1,40}", name, re.ASCII)
        ]
        return names[:_MOST_IGNORED]

    def _input(self) -> dict[str, Any]:
        raise NotImplementedError


class TextCompletionRequest(OpenAIRequest):
    prompt: Annotated[Text, BeforeValidator(_one_prompt)] = Field(
        description="Continued as it is: no formatter applies, and its control tokens count."
    )

    def _input(self) -> dict[str, Any]:
        return {"raw_prompt": self.prompt}


class ChatCompletionRequest(OpenAIRequest):
    messages: list[CompletionMessage] = Field(min_length=1)

    def _input(self) -> dict[str, Any]:
        return chat_fields(self.messages)


T = TypeVar("T", bound=OpenAIRequest)


def read_request(kind: type[T], fields: dict[str, Any]) -> T:
    problems = [
        Problem(
            "invalid_field", f"`{name}` is not supported as {fields[name]!r:.80}.", "Leave it out."
        )
        for name, idle in _UNSUPPORTED.items()
        if fields.get(name) not in (None, *idle)
    ]
    if problems:
        raise RefusedError.of(problems)
    return validated(kind, fields)
