"""A character, as a chat uses it."""

from pydantic import Field

from audition.base.errors import RefusedError
from audition.inputs.fields import validated
from audition.prompting.chat import ChatRequest
from audition.records import Data

USER = "{{user}}"


class Character(Data):
    """What a chat takes from a character card. In its texts, `{{user}}` stands for the user."""

    name: str
    memory: str = Field("", description="The system prompt, description and personality.")
    prompt: str = Field("", description="The example dialogue, then the scenario.")
    greeting: str = Field("", description="The character's first message. It may be empty.")
    notes: list[str] = Field(default=[], description="What the card holds that is not used.")

    def opening(self, user_name: str | None = None, bot_name: str | None = None) -> ChatRequest:
        """Make the request that a chat starts from, with the greeting as the bot's message."""
        bot_name = self.name if bot_name is None else bot_name
        names = validated(ChatRequest, {"user_name": user_name, "bot_name": bot_name})
        if names.user_name == names.bot_name:
            raise RefusedError(
                "invalid_field",
                f"The user and the character are both called {bot_name!r}.",
                "Give the user another name, with `user_name` or --user-name.",
            )
        memory, prompt, greeting = (
            text.replace(USER, names.user_name)
            for text in (self.memory, self.prompt, self.greeting)
        )
        history = [{"sender": bot_name, "message": greeting}] if greeting else []
        texts = {"memory": memory, "prompt": prompt, "chat_history": history}
        return validated(ChatRequest, {**names.model_dump(exclude={"seed"}), **texts})
