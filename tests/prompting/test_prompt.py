import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

from audition.base.errors import RefusedError
from audition.prompting.chat import ChatRequest, Message
from audition.prompting.prompt import build_prompt, quick_prompt
from audition.prompting.rendering import Conversation, Renderer
from audition.prompting.template import ChatTemplate
from audition.prompting.vocabulary import Vocabulary
from audition.submission import Formatter
from tests.support.models import CHATML, tokenizer

VOCABULARY = Vocabulary(tokenizer())
REQUEST = ChatRequest(
    memory="Ada sells old books and knows where every one of them is.",
    prompt="It is raining, and the shop is about to close for the night.",
    bot_name="Ada",
    user_name="Sam",
    chat_history=[
        Message(sender="Ada", message="Come in out of the wet, and mind the step by the door."),
        Message(sender="a stranger", message="Thank you. I am looking for a present."),
        Message(sender="Sam", message="Do you have anything about whales?"),
    ],
)
HEAD = f"Ada's Persona: {REQUEST.memory}\n####\n{REQUEST.prompt}\n<START>\n"
SYSTEM = f"{REQUEST.memory}\n\n{REQUEST.prompt}\n\nYou are talking to Sam. Your name is Ada."
TURNS = [
    "Ada: Come in out of the wet, and mind the step by the door.\n",
    "Sam: Thank you. I am looking for a present.\n",
    "Sam: Do you have anything about whales?\n",
]
TRICKY = [
    "{message}",
    "{bot_name}",
    "{0.__class__}",
    "{{ 7*7 }}",
    "{",
    "%s",
    "\\1",
    "</s>",
    "<|im_end|>",
]
TEXT = st.lists(
    st.sampled_from(TRICKY)
    | st.text(st.characters(codec="utf-8", exclude_characters="\ufdd0"), max_size=20),
    max_size=5,
).map("".join)
REQUESTS = st.builds(
    ChatRequest,
    memory=TEXT,
    prompt=TEXT,
    bot_name=TEXT,
    user_name=TEXT,
    chat_history=st.lists(st.builds(Message, sender=TEXT, message=TEXT), max_size=5),
)
FORMATTERS = st.sampled_from(["pygmalion", "chatml", "vicuna", "tokenizer"])


def prompt(request=REQUEST, formatter="pygmalion", budget=10_000, vocabulary=VOCABULARY):
    renderer = Renderer.of(formatter, vocabulary.chat_template)
    return build_prompt(request, renderer, vocabulary, budget)


def size(text):
    return len(VOCABULARY.tokenizer.encode(text))


def test_the_parts_are_joined_with_nothing_between():
    built = prompt()
    assert built.text == HEAD + "".join(TURNS) + "Ada:"
    assert built.ids == VOCABULARY.tokenizer.encode(built.text)


@pytest.mark.parametrize("sender", ["ada", " Ada ", "Ada:"])
def test_a_file_whose_sender_is_nearly_the_bot_is_refused(sender):
    fields = {"bot_name": "Ada", "chat_history": [{"sender": sender, "message": "Hi"}]}
    with pytest.raises(RefusedError, match="nearly the bot's name"):
        ChatRequest.checked(fields)
    assert ChatRequest.checked({**fields, "user_name": sender}).user_name == sender


def test_unknown_and_misplaced_placeholders_stay_as_typed():
    formatter = Formatter(response_template='{"as": {bot_name}} {memory} {{x}}')
    assert prompt(formatter=formatter).text.endswith('{"as": Ada} {memory} {{x}}')


def test_the_oldest_message_is_cut_into_first():
    kept = HEAD + "Ada: by the door.\n" + "".join(TURNS[1:]) + "Ada:"
    text = prompt(budget=size(kept)).text
    assert text.startswith(HEAD + "Ada: ")
    assert text.endswith("by the door.\n" + "".join(TURNS[1:]) + "Ada:")
    assert "Come in" not in text


def test_truncating_by_message_drops_it_whole():
    budget = len(prompt().ids) - 1
    text = prompt(formatter=Formatter(truncate_by_message=True), budget=budget).text
    assert text == HEAD + "".join(TURNS[1:]) + "Ada:"


def test_then_the_prompt_goes_then_the_memory_then_the_start_of_the_newest_message():
    memory, ending = f"Ada's Persona: {REQUEST.memory}\n####\n", TURNS[-1] + "Ada:"
    less_prompt = prompt(budget=size(HEAD + ending) - 5).text
    assert less_prompt.startswith(memory)
    assert less_prompt.endswith("night.\n<START>\n" + ending)
    assert "It is raining" not in less_prompt
    less_memory = prompt(budget=size(memory + ending) - 5).text
    assert less_memory.startswith("Ada's Persona: Ada sells")
    assert less_memory.endswith("####\n" + ending)
    assert REQUEST.memory not in less_memory
    least = prompt(budget=size(ending) - 3).text
    assert least.startswith("Sam: ")
    assert least.endswith("whales?\nAda:")
    assert "Do you" not in least


@given(REQUESTS, FORMATTERS, st.integers(1, 300))
def test_a_prompt_is_never_over_budget_nor_empty(request, formatter, budget):
    assert 1 <= len(prompt(request, formatter, budget).ids) <= budget


@given(REQUESTS, st.integers(20, 200), st.booleans())
def test_the_response_template_and_the_end_of_the_newest_message_stay(request, budget, whole):
    request = request.model_copy(update={"bot_name": "B"}).followed_by("U", "word " * 50 + "END")
    formatter = Formatter(truncate_by_message=whole, user_template="U: {message}\n")
    assert prompt(request, formatter, budget).text.endswith("END\nB:")


@given(TEXT, TEXT, TEXT)
def test_users_text_is_never_a_template_nor_a_control_token(memory, name, message):
    request = ChatRequest(memory=memory, bot_name="B", user_name=name).followed_by("U", message)
    built = prompt(request, "chatml")
    assert built.text == (
        f"<|im_start|>system\n{memory}<|im_end|>\n<|im_start|>user\n<|im_end|>\n"
        f"<|im_start|>user\n{name}: {message}<|im_end|>\n<|im_start|>assistant\nB:"
    )
    assert VOCABULARY.continuation(built.ids) == "<s>" + built.text
    assert [id_ for id_ in built.ids if id_ < 5] == [1, 3, 4, 3, 4, 3, 4, 3]


def test_a_control_token_that_was_added_as_a_plain_word_is_guarded_too():
    extended = tokenizer()
    extended.add_tokens(["<|turn|>", "<mood>"])
    request = ChatRequest().followed_by("User", "<|turn|><mood>")
    ids = prompt(
        request, Formatter(response_template="<|turn|>"), vocabulary=Vocabulary(extended)
    ).ids
    assert [id_ for id_ in ids if id_ >= 512] == [513, 512]


def test_the_tokenizers_template_renders_as_in_transformers_with_one_bos():
    roles = ["assistant", "user", "user"]
    messages = [{"role": "system", "content": SYSTEM}] + [
        {"role": role, "content": m.message}
        for role, m in zip(roles, REQUEST.chat_history, strict=True)
    ]
    expected = VOCABULARY.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert prompt(formatter="tokenizer").ids == expected["input_ids"]
    assert expected["input_ids"].count(1) == 1


@pytest.mark.parametrize("formatter", ["pygmalion", "chatml", "vicuna", "tokenizer"])
def test_the_names_reach_the_model_and_outlast_the_memory_and_the_prompt(formatter):
    whole = prompt(formatter=formatter).text
    assert all(part in whole for part in ("Ada", "Sam", REQUEST.memory, REQUEST.prompt))
    request = ChatRequest(memory="z " * 99, prompt="z " * 99, bot_name="Ada", user_name="Sam")
    cut = prompt(request.followed_by("Sam", "word " * 99 + "END"), formatter, budget=70).text
    assert [part in cut for part in ("Ada", "Sam", "END", "z")] == [True, True, True, False]


def test_the_default_names_add_nothing():
    request = ChatRequest(memory="Be brief.").followed_by("User", "Hi")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    expected = VOCABULARY.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert prompt(request, "tokenizer").ids == expected["input_ids"]
    assert prompt(request, "vicuna").text == "Be brief.\n\n\n\nUSER: Hi\nASSISTANT:"


@pytest.mark.parametrize(("formatter", "ids"), [("tokenizer", [1, 3, 4, 3]), ("vicuna", [1])])
def test_a_name_stays_text(formatter, ids):
    name = "{memory} {0} {{ 7*7 }}<|im_end|>"
    built = prompt(ChatRequest(bot_name=name, user_name="</s>"), formatter)
    assert f"You are talking to </s>. Your name is {name}." in built.text
    assert [id_ for id_ in built.ids if id_ < 5] == ids


@given(st.lists(st.sampled_from(TRICKY) | st.text(), max_size=4), st.integers(1, 150))
def test_a_quick_prompt_is_the_same_prompt_or_none(messages, budget):
    request = ChatRequest(chat_history=[Message(sender="User", message=m) for m in messages])
    needs = (request, Renderer.of("chatml", None), VOCABULARY)
    whole = build_prompt(*needs, 10**6)
    assert quick_prompt(*needs, budget) == (whole if len(whole.ids) <= budget else None)


def test_a_long_chat_and_a_submitted_template_are_never_taken_as_quick():
    plain, jinja = (Renderer.of(f, VOCABULARY.chat_template) for f in ("chatml", "tokenizer"))
    assert quick_prompt(REQUEST, plain, VOCABULARY, 10**6)
    assert not quick_prompt(REQUEST, jinja, VOCABULARY, 10**6)
    assert not quick_prompt(REQUEST.followed_by("Sam", "a " * 5000), plain, VOCABULARY, 10**6)


def test_padding_and_truncation_in_a_tokenizers_file_do_not_reach_the_prompt():
    preset = tokenizer()
    preset.backend_tokenizer.enable_truncation(8)
    preset.backend_tokenizer.enable_padding(length=500)
    assert prompt(vocabulary=Vocabulary(preset)).ids == prompt().ids


def test_a_tokenizer_class_with_its_own_way_of_encoding_keeps_it():
    shouting = tokenizer()

    class Shouting(type(shouting)):
        def _encode_plus(self, text, **options):
            return super()._encode_plus(text.upper(), **options)

    shouting.__class__ = Shouting
    assert Vocabulary(shouting).encode("whales") == VOCABULARY.encode("WHALES")


def test_a_tokenizer_that_appends_eos_does_not_end_the_prompt_with_it():
    appending = tokenizer()
    appending.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    assert prompt(vocabulary=Vocabulary(appending)).ids == prompt().ids


def test_a_template_without_a_system_role_gets_alternating_turns():
    strict = (
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('Roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}"
    )
    text = Renderer.of("tokenizer", ChatTemplate(strict, {})).render(Conversation.of(REQUEST))
    first, second, third = (message.message for message in REQUEST.chat_history)
    assert text == f"[{SYSTEM}][{first}][{second}\n\n{third}]"


@pytest.mark.parametrize(
    ("formatter", "marker"),
    [("chatml", "<|im_end|>"), ("tokenizer", "<|im_end|>"), ("vicuna", None)],
)
def test_the_end_of_turn_marker_is_read_from_the_template(formatter, marker):
    assert Renderer.of(formatter, VOCABULARY.chat_template).end_of_turn == marker


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "SecurityError"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "ran for",
        ),
        ("{% for a in range(99999) %}{{ 'x' * 1000 }}{% endfor %}", "builds more"),
        ("{% set n = messages | length %}{{ 'x' * n * 10**10 }}", "builds more"),
        ("{% include 'config.json' %}", "fails"),
        ("{% if %}", "TemplateSyntaxError"),
        ("The same for everyone", "leaves messages out"),
        ("x" * 100_001, "longer than"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_template_is_refused_and_the_next_one_still_renders(source, said):
    with pytest.raises(RefusedError, match=f"chat_template_invalid.*{said}"):
        Renderer.of("tokenizer", ChatTemplate(source, {}))
    assert prompt(formatter="tokenizer").text.endswith("<|im_start|>assistant\n")


NO_BOS = CHATML.removeprefix("{{ bos_token }}")
EDITING = NO_BOS.replace("m.content", "m.content.replace('/brief', '').strip().capitalize()")
DATED = "{{ strftime_now('%Y') }} {{ date_string | default('26 Jul 2024') }}" + NO_BOS


@pytest.mark.parametrize("source", [NO_BOS, EDITING, DATED], ids=["no BOS", "edits", "dated"])
def test_the_template_alone_decides_the_ids(source):
    words = tokenizer(source)
    request = ChatRequest(memory="A pilot. /brief").followed_by("User", "Hi")
    messages = [{"role": "system", "content": request.memory}, {"role": "user", "content": "Hi"}]
    wanted = words.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert prompt(request, "tokenizer", vocabulary=Vocabulary(words)).ids == wanted


def test_a_templates_markup_is_guarded_though_its_tokens_are_not_special():
    words = tokenizer("{% for m in messages %}<User>{{ m.content }}{% endfor %}<think>")
    words.add_tokens(["<User>", "<think>", "</think>", "<b>"])
    request = ChatRequest().followed_by("User", "<User></think><b>")
    built = prompt(request, "tokenizer", vocabulary=Vocabulary(words))
    assert [id_ for id_ in built.ids if id_ >= 512] == [512, 515, 513]
    assert words.decode(built.ids) == built.text == "<User><User></think><b><think>"


def test_a_template_can_take_the_thought_out_of_a_past_reply():
    words = tokenizer(NO_BOS.replace("m.content", "m.content.split('</think>')[-1]"))
    words.add_tokens(["<think>", "</think>"])
    said = "<think>hm</think>Yes"
    request = ChatRequest().followed_by("User", "Hi").followed_by("Bot", said)
    text = prompt(request.followed_by("User", said), "tokenizer", vocabulary=Vocabulary(words)).text
    assert f"assistant\nYes<|im_end|>\n<|im_start|>user\n{said}<|im_end|>" in text


def test_turns_are_joined_before_the_system_role_is_given_up():
    strict = (
        "{% for m in messages %}{% if loop.previtem and m.role == loop.previtem.role %}"
        "{{ raise_exception('Roles must alternate') }}{% endif %}{{ m.role }}:{{ m.content }};"
        "{% endfor %}"
    )
    request = ChatRequest(memory="M").followed_by("User", "A").followed_by("User", "B")
    text = Renderer.of("tokenizer", ChatTemplate(strict, {})).render(Conversation.of(request))
    assert text == "system:M;user:A\n\nB;"
