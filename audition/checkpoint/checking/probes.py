"""Proves on sample texts and chats that a prompt gets the ids that the model's author meant."""

from collections.abc import Iterator

from audition.base.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.prompting.guarding import MARK
from audition.prompting.prompt import build_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary

_TEXTS = (
    "Ada: Hello there, it's 2024!\nCafé *waves* at you.",
    "  Two spaces,\ta tab,   three more and one at the end ",
    "\n\nI'LL pay $1234567.89; they've camelCase_names...\r\n\r\n(ok?)\n",
    "Cafe\u0301 ﬁn ２ ½ Привет 你好。 こんにちは مرحبا 🙂\u00a0end",  # noqa: RUF001
)
_MAX_CONTROLS = 40
_WORDS = 2000
_NO_LIMIT = 10**6


def agree(saved: Vocabulary, other: Vocabulary) -> bool:
    """Tell whether two tokenizers give the same ids for every probe, and the same text back."""
    if len(saved.tokenizer) != len(other.tokenizer):  # A class may add tokens of its own.
        return False
    for text in _texts(saved):
        ids = saved.encode(text)
        if ids != other.encode(text) or saved.continuation(ids) != other.continuation(ids):
            return False
    return True


def prove_prompts(repo: str, vocabulary: Vocabulary) -> None:
    """Refuse unless chats get the tokenizer's own ids, and typed control tokens stay text."""
    try:
        renderer = Renderer.of("tokenizer", vocabulary.chat_template)
    except RefusedError:  # A missing or broken template is refused where it is used.
        renderer = Renderer.of("chatml", None)
    tokenizer, controls = vocabulary.tokenizer, set(vocabulary.controls.values())
    controls.discard(tokenizer.unk_token_id)
    for text in _TEXTS:
        prompt = build_prompt(_chat(text), renderer, vocabulary, _NO_LIMIT)
        # What `apply_chat_template` does with the text. The template itself runs only in a sandbox.
        wanted = tokenizer(prompt.text, add_special_tokens=False, verbose=False)["input_ids"]
        opened = wanted if renderer.template else vocabulary.opened(wanted)
        # With the mark, the text is encoded as if someone had typed a control token.
        if prompt.ids != opened or vocabulary.encode(prompt.text + MARK) != wanted:
            raise _refusal(repo, f"a chat with the message {text!r} gets other ids than it gives")
    typed = " ".join(list(vocabulary.controls)[:_MAX_CONTROLS])
    plain, hostile = (
        [id_ for id_ in build_prompt(chat, renderer, vocabulary, _NO_LIMIT).ids if id_ in controls]
        for chat in (_chat("Hello", "Hi"), _chat(f"Hello {typed}", "Hi"))
    )
    if plain != hostile:
        raise _refusal(repo, "a control token that a user types would not stay text")


def _texts(vocabulary: Vocabulary) -> Iterator[str]:
    yield from _TEXTS
    for token in list(vocabulary.controls)[:_MAX_CONTROLS]:
        yield f"{token}[Hi]{token} there {token}\nand\n{token}{token}user "
    size = vocabulary.tokenizer.vocab_size
    ids = range(0, size, max(1, size // _WORDS))
    yield vocabulary.continuation(ids)
    yield " ".join(vocabulary.continuation([id_]) for id_ in ids)


def _chat(text: str, reply: str | None = None) -> ChatRequest:
    request = ChatRequest(memory=text).followed_by("User", text).followed_by("Bot", reply or text)
    return request.followed_by("User", text)


def _refusal(repo: str, fault: str) -> RefusedError:
    return RefusedError(
        "tokenizer_invalid",
        f"Prompts cannot be built faithfully with the tokenizer of {repo}: {fault}.",
        "Save the tokenizer again with `save_pretrained`, so that it has a tokenizer.json.",
    )
