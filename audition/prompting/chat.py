"""A chat request and its reply."""

from pydantic import ConfigDict, Field

from audition.records import Data, html_table
from audition.submission.fields import Text, Typed, validated


class Message(Typed):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    sender: Text
    message: Text


class ChatRequest(Typed):
    memory: Text = Field("", description="The bot's persona.")
    prompt: Text = Field("", description="The scenario, or example dialogue.")
    bot_name: Text = Field("Bot", max_length=200)
    user_name: Text = Field("User", max_length=200)
    chat_history: list[Message] = Field(default_factory=list, description="Oldest first.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63, description="Repeats a reply.")

    def followed_by(self, sender: str, message: str) -> "ChatRequest":
        history = [*self.chat_history, validated(Message, {"sender": sender, "message": message})]
        return self.model_copy(update={"chat_history": history})


class Candidate(Data):
    text: str
    score: float


class Reply(Data):
    """`candidates` is ranked, best first, and `model_output` is the text of the first."""

    model_input: str
    model_output: str
    candidates: list[Candidate]

    def _repr_html_(self) -> str:
        rows = ((f"{candidate.score:.3f}", candidate.text) for candidate in self.candidates)
        return html_table(("score", "candidate"), rows)
