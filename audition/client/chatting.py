"""The client's verbs that ask models for replies."""

from collections.abc import Iterable, Mapping
from typing import Any

from audition.characters.character import Character
from audition.characters.reading import CharacterSource, load_character
from audition.client.chats import ChatSource, read_chat
from audition.client.verbs import Subject, Verbs, id_of
from audition.client.waking import each_once_awake, once_awake
from audition.operations import characters, chatting
from audition.prompting.chat import ChatRequest, ComparedReplies, ComparedReply, Reply


class ChatVerbs(Verbs):
    def chat(
        self,
        subject: Subject,
        message: str | None = None,
        *,
        request: ChatSource | None = None,
        character: CharacterSource | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> Reply:
        """Reply to `request` (fields or a file), with `fields` set and `message` added.

        `character` is a card's file, a shipped character's name or a `Character`, and the other
        arguments override it. A parked model is woken, and waited for until the timeout.
        """
        chat = read_chat(ChatRequest, request, fields, message, character)
        return once_awake(lambda: self._call(chatting.chat, id_of(subject), chat, timeout), timeout)

    def compare(
        self,
        subjects: Iterable[Subject],
        message: str | None = None,
        *,
        request: ChatSource | None = None,
        character: CharacterSource | None = None,
        timeout: float = 600,
        **fields: Any,
    ) -> ComparedReplies:
        """Get each model's reply to one request, as for `chat`. One that fails has an `error`."""
        chat = read_chat(ChatRequest, request, fields, message, character)
        several = [subjects] if isinstance(subjects, str | Mapping) else subjects

        def ask(ids: list[str]) -> list[ComparedReply]:
            comparison = chatting.Comparison(**chat.model_dump(), submission_ids=ids)
            return self._call(chatting.compare, comparison, timeout)

        return ComparedReplies(each_once_awake(ask, list(map(id_of, several)), timeout))

    def characters(self) -> list[Character]:
        """List the characters that come with Audition, by name."""
        return self._call(characters.list_characters)

    def character(self, source: CharacterSource) -> Character:
        """Read a card's PNG or JSON file, or get a shipped character by name. Nothing is sent."""
        return load_character(source)
