"""Turns rows into tokens. Each learnt reply follows the very tokens that a service would send."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from audition.prompting.chat import ChatRequest, Message
from audition.prompting.prompt import Prompt, build_prompt, reward_inputs
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.training.data.reply_format import ReplyFormat
from audition.training.data.row_formats import Dialogue, Pair
from audition.training.settings import Objective

Example = dict[str, list[int] | list[bool]]

# How much of a prompt's end can bear on how the reply after it is split into tokens.
_JOINT_CHARACTERS = 48


class _CachingVocabulary(Vocabulary):
    """Caches the last encodings, since building a prompt encodes the same text twice."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary.tokenizer)
        self._encoded = lru_cache(maxsize=8)(super().encode)

    def encode(self, text: str) -> list[int]:
        return list(self._encoded(text))


@dataclass
class ExampleEncoder:
    """Turns a dialogue or a pair into the examples that its objective's trainer takes."""

    objective: Objective
    renderer: Renderer
    vocabulary: Vocabulary
    max_length: int
    cut_replies: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.vocabulary = _CachingVocabulary(self.vocabulary)
        # Finding the character at which to cut into a message takes a dozen more encodings.
        self.renderer = replace(self.renderer, whole_messages=True)
        self._split = self.vocabulary.thinking.split
        self._format = lru_cache(maxsize=1024)(
            lambda names, thinking: ReplyFormat.of(
                self.renderer, self.vocabulary, names, thinking=thinking
            )
        )

    def examples(self, row: Dialogue | Pair) -> list[Example]:
        if isinstance(row, Dialogue):
            return self._sft_examples(row)
        return [self._reward_example(row) if self.objective == "reward" else self._dpo_example(row)]

    def _sft_examples(self, row: Dialogue) -> list[Example]:
        """Encode a dialogue. Replies share an example while each prompt continues the last."""
        dialogue = row.request
        history = [self._as_history(dialogue, message) for message in dialogue.chat_history]
        sequences: list[tuple[list[int], list[bool]]] = []
        for at in row.learnt:
            request = dialogue.model_copy(update={"chat_history": history[:at]})
            text = dialogue.chat_history[at].message.strip()
            prompt, (reply,) = self._prompt_and_replies(request, [text])
            learnt: list[bool] = []
            if sequences and prompt[: len(sequences[-1][0])] == sequences[-1][0]:
                learnt = sequences.pop()[1]
            learnt += [False] * (len(prompt) - len(learnt)) + [True] * len(reply)
            sequences.append((prompt + reply, learnt))
        return [{"input_ids": ids, "learnt": learnt} for ids, learnt in sequences]

    def _dpo_example(self, pair: Pair) -> Example:
        texts = [pair.chosen.strip(), pair.rejected.strip()]
        prompt, (chosen, rejected) = self._prompt_and_replies(pair.request, texts)
        return {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}

    def _reward_example(self, pair: Pair) -> Example:
        request = pair.request
        # A candidate is scored as it was generated, before anything trims its leading space.
        lead = self._format((request.bot_name, request.user_name), False).gap
        # Nor does a service ever show its reward model a thought.
        texts = [lead + self._split(text)[1].strip() for text in (pair.chosen, pair.rejected)]
        limit = min(self.max_length, self.vocabulary.max_length)
        chosen, rejected = reward_inputs(request, texts, self.renderer, self.vocabulary, limit)
        return {"chosen_ids": chosen, "rejected_ids": rejected}

    def _prompt_and_replies(
        self, request: ChatRequest, texts: list[str]
    ) -> tuple[list[int], list[list[int]]]:
        """Encode both within `max_length`. The prompt is cut first, down to a quarter of it."""
        thinks = any(self._split(text)[0].strip() for text in texts)
        reply_format = self._format((request.bot_name, request.user_name), thinks)
        prompt = self._prompt(request, self.max_length, thinks)
        joint = prompt.text[-_JOINT_CHARACTERS:]
        replies = [self.vocabulary.encode_after(joint, reply_format.around(text)) for text in texts]
        budget = max(self.max_length - max(map(len, replies)), self.max_length // 4)
        if len(prompt.ids) > budget:
            prompt = self._prompt(request, budget, thinks)
        room = self.max_length - len(prompt.ids)
        self.cut_replies += sum(len(reply) > room for reply in replies)
        return prompt.ids, [reply[:room] for reply in replies]

    def _prompt(self, request: ChatRequest, budget: int, thinks: bool) -> Prompt:
        """Build the prompt. If the reply has a thought, it is the prompt that asks for one."""
        renderer = self.renderer.thinking() if thinks else self.renderer
        return build_prompt(request, renderer, self.vocabulary, budget)

    def _as_history(self, dialogue: ChatRequest, message: Message) -> Message:
        """Drop a past reply's thought, unless its markers let the model's template decide."""
        text, own = message.message.strip(), self.vocabulary.thinking.own
        is_own = self.renderer.template and any(markers.closer in text for markers in own)
        if message.sender == dialogue.bot_name and not is_own:
            text = self._split(text)[1].strip()
        return message.model_copy(update={"message": text})
