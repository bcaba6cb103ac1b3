"""The request that opens a battle."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field

from audition.base.errors import RefusedError, listed
from audition.inputs.fields import Text, validated
from audition.prompting.chat import ChatRequest
from audition.prompting.openai_messages import CompletionMessage, chat_fields

_NumberAsText = BeforeValidator(lambda value: str(value) if type(value) is int else value)
UserId = Annotated[Annotated[Text, Field(max_length=200)] | None, _NumberAsText]


class NewBattle(ChatRequest):
    """A conversation for two models to continue, and the user who will vote on their replies."""

    user_id: UserId = Field(
        None,
        description="Your app's own id for its user. Required with a key, and ignored in a "
        "browser's session.",
    )
    messages: Annotated[list[CompletionMessage], Field(min_length=1)] | None = Field(
        None, description="The conversation in OpenAI's form, in place of the fields that hold it."
    )
    seed: int | None = Field(
        None, description="Ignored: a reply that could be repeated would give its model away."
    )

    @classmethod
    def checked(cls, fields: object) -> Self:
        """Validate an incoming request, and turn its `messages` into the other fields."""
        request = validated(cls, fields)
        if request.messages is None:
            return super().checked(fields)
        conversation = chat_fields(request.messages)
        if both := sorted(request.model_fields_set & conversation.keys()):
            raise RefusedError(
                "invalid_field",
                f"`messages` is the whole conversation, so it cannot go with {listed(both)}.",
                "Give a persona as a system message, and a speaker's name as a message's `name`.",
            )
        return super().checked({**conversation, "user_id": request.user_id})

    def chat_only(self) -> ChatRequest:
        return super().chat_only().model_copy(update={"seed": None})
