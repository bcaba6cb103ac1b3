"""A model's own chat template: the text that it gives, and what it takes, learnt by trying."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from audition.prompting.sandbox import TemplateRaisedError, render_template

# The texts of probes. No template has them, and none has a reason to change them.
ASKED, SAID, THOUGHT, ASKED_AGAIN = "Hi, how are you?", "The bot's turn.", "Let me see.", "Bye now."
_PERSONA = "A patient persona."

# Each family has its own name for the switch.
_THINKING_ON = {"enable_thinking": True, "thinking": True}
_THINKING_OFF = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
_NO_EFFORT = re.compile(r"""['"]none['"]""")

RoleAndText = tuple[str, str]  # (role, text)


@dataclass(frozen=True)
class ChatTemplate:
    """A tokenizer's Jinja template, and the special tokens that it may refer to."""

    source: str
    special_tokens: Mapping[str, str]

    def prompt(self, system: str, turns: Sequence[RoleAndText], *, thinking: bool = False) -> str:
        """Render a chat up to where the bot's next reply begins."""
        variables = {"add_generation_prompt": True, **self._switches(thinking)}
        return self._accepted(system, turns, variables)

    def transcript(
        self,
        system: str,
        turns: Sequence[RoleAndText],
        *,
        thinking: bool | None = None,
        thought: str = "",
    ) -> str:
        """Render a finished chat. `thought` is the last turn's; `thinking=None` sets no switch."""
        switches = {} if thinking is None else self._switches(thinking)
        return self._accepted(system, turns, {"add_generation_prompt": False, **switches}, thought)

    @cached_property
    def can_stop_thinking(self) -> bool:
        turns = [("user", ASKED)]
        try:
            return self.prompt("", turns) != self.prompt("", turns, thinking=True)
        except TemplateRaisedError:  # It objects to thinking at all.
            return True

    def _accepted(
        self,
        system: str,
        turns: Sequence[RoleAndText],
        variables: dict[str, Any],
        thought: str = "",
    ) -> str:
        """Render the first arrangement of the turns that the template does not object to."""
        lead = [("system", system)] if system else []
        arrangements = []
        if not system or self._has_system_role:
            arrangements.append([*lead, *turns])
            if turns and turns[0][0] == "user":
                arrangements.append([*lead, *_alternating(turns)])
        for arrangement in arrangements:
            try:
                return self._render(arrangement, variables, thought)
            except TemplateRaisedError:
                continue
        return self._render(_alternating([("user", system), *turns]), variables, thought)

    def _render(
        self, turns: Sequence[RoleAndText], variables: dict[str, Any], thought: str = ""
    ) -> str:
        messages: list[dict[str, Any]] = [
            {"role": role, "content": _as_parts(text) if self._takes_parts else text}
            for role, text in turns
        ]
        if thought:
            messages[-1] |= {"reasoning_content": thought, "thinking": thought}
        return self._rendered(messages, variables)

    def _rendered(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        return render_template(
            self.source, {**self.special_tokens, **variables, "messages": messages}
        )

    def _switches(self, thinking: bool) -> dict[str, Any]:
        if "think" not in self.source.lower() and "reasoning" not in self.source:
            return {}
        if thinking:
            return _THINKING_ON
        return _THINKING_OFF | ({"reasoning_effort": "none"} if self._takes_no_effort else {})

    @cached_property
    def _takes_parts(self) -> bool:
        """Whether it reads a message only as a list of parts, as some multimodal templates do."""
        return not self._shows("user", ASKED) and self._shows("user", _as_parts(ASKED))

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            turns = [("system", _PERSONA), ("user", ASKED)]
            return _PERSONA in self._render(turns, {"add_generation_prompt": True})
        except TemplateRaisedError:
            return False

    @cached_property
    def _takes_no_effort(self) -> bool:
        """Whether it knows the effort "none". Others would pass the word on to their model."""
        knows_it = "reasoning_effort" in self.source and _NO_EFFORT.search(self.source)
        return bool(knows_it) and self._shows("user", ASKED, reasoning_effort="none")

    def _shows(self, role: str, content: object, **variables: Any) -> bool:
        try:
            messages = [{"role": role, "content": content}]
            return ASKED in self._rendered(messages, {"add_generation_prompt": True, **variables})
        except TemplateRaisedError:
            return False


def _as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _alternating(turns: Sequence[RoleAndText]) -> list[RoleAndText]:
    """Join consecutive turns of one role."""
    joined: list[RoleAndText] = []
    for role, text in turns:
        if joined and role == joined[-1][0]:
            joined[-1] = (role, "\n\n".join(filter(None, (joined[-1][1], text))))
        else:
            joined.append((role, text))
    return joined
