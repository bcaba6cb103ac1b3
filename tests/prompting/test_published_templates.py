"""The chat templates of published models, as trl ships them, against `apply_chat_template`."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from audition import Character
from audition.checkpoint.checking.probes import prove_prompts
from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import build_prompt, reward_inputs
from audition.prompting.rendering import Renderer
from audition.prompting.thinking import MARKER
from audition.prompting.vocabulary import Vocabulary
from audition.training.data.row_formats import Dialogue
from audition.training.data.tokenizing import ExampleEncoder
from tests.support.models import long
from tests.support.reciting import byte_tokenizer, recited

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
QUICK = {"deepseek_r1_distill", "gemma3", "glm4moe", "gptoss", "llama3_2", "mistral", "qwen3"}
NAMES = sorted(p.stem for p in FOLDER.glob("*.jinja") if not p.stem.endswith("_training"))
TURNS = ["Hello there", "Good morning.", "  How are you?"]


@pytest.fixture(scope="module", params=[n if n in QUICK else long(n) for n in NAMES])
def tokenizer(request):
    source = (FOLDER / f"{request.param}.jinja").read_text()
    bracketed = {"[INST]", "[/INST]", "[THINK]", "[/THINK]"}
    found = MARKER.findall(source)
    markers = [m for m in found if (m[0] == "<" and "'" not in m) or m in bracketed]
    thinking = [marker for marker in markers if marker.endswith("think>")]
    return byte_tokenizer(source, [m for m in markers if m not in thinking], thinking)


def chat(turns, memory=""):
    request = ChatRequest(memory=memory)
    for n, text in enumerate(turns):
        request = request.followed_by("Bot" if n % 2 else "User", text)
    return request


def applied(tokenizer, turns, memory="", **options):
    messages = [{"role": "system", "content": memory}] if memory else []
    messages += [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    if TURNS[0] not in tokenizer.apply_chat_template(
        [{"role": "user", "content": TURNS[0]}], tokenize=False
    ):
        messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


def parts(tokenizer):
    vocabulary = Vocabulary(tokenizer)
    return Renderer.of("tokenizer", vocabulary.chat_template), vocabulary


@pytest.mark.parametrize("memory", ["", "Sells books."])
def test_a_prompt_has_the_templates_ids_with_thinking_off(tokenizer, memory):
    off = {"enable_thinking": False, "thinking": False, "add_generation_prompt": True}
    if "none" in tokenizer.chat_template and any(
        spelling in tokenizer.chat_template for spelling in ("'none', 'high'", '"none": 0.0')
    ):
        off["reasoning_effort"] = "none"
    prompt = build_prompt(chat(TURNS, memory), *parts(tokenizer), 9000)
    try:
        wanted = applied(tokenizer, TURNS, memory, **off)
    except Exception as error:
        assert "system" in str(error).lower() or "alternate" in str(error)  # noqa: PT017
        wanted = []
    if memory not in tokenizer.decode(wanted):  # It has no system role.
        wanted = applied(tokenizer, [f"{memory}\n\n{TURNS[0]}", *TURNS[1:]], **off)
    assert tokenizer.decode(prompt.ids) == tokenizer.decode(wanted)
    assert prompt.ids == wanted


@pytest.mark.parametrize("memory", ["", "Sells books."])
def test_a_chat_may_start_with_the_bots_greeting(tokenizer, memory):
    opening = Character(name="Bot", memory=memory, greeting="Welcome in.").opening()
    request = opening.followed_by("User", TURNS[0])
    (scored,) = reward_inputs(request, [" Well."], *parts(tokenizer), 9000)
    for text in (build_prompt(request, *parts(tokenizer), 9000).text, tokenizer.decode(scored)):
        assert text.index(memory) < text.index("Welcome in.") < text.index(TURNS[0])


def test_a_reward_model_reads_the_whole_chat(tokenizer):
    (ids,) = reward_inputs(chat(TURNS), [" Well."], *parts(tokenizer), 9000)
    assert ids == applied(tokenizer, [*TURNS, "Well."])


def test_preflights_probes_pass(tokenizer):
    assert prove_prompts("a/b", Vocabulary(tokenizer)) is None


@pytest.mark.parametrize("thought", ["", "<think>\nPonder.\n</think>\n\n"])
def test_a_model_that_says_what_it_was_taught_gives_the_reply_alone(tokenizer, thought):
    renderer, vocabulary = parts(tokenizer)
    row = Dialogue.of(chat([TURNS[0], f"{thought}Yes."]))
    (example,) = ExampleEncoder("sft", renderer, vocabulary, 9000).examples(row)
    start = example["learnt"].index(True)
    asked, taught = (
        tokenizer.decode(ids)
        for ids in (example["input_ids"][:start], example["input_ids"][start:])
    )
    assert taught.count("Ponder.") == bool(thought)
    turn = asked.rpartition(TURNS[0])[2] + taught
    markers = [marker for m in vocabulary.thinking.markers for marker in (m.opener, m.closer)]
    assert all(turn.count(marker) <= 1 for marker in markers if "think" in marker.lower()), turn
    if asked != build_prompt(chat(TURNS[:1]), renderer, vocabulary, 9000).text:
        assert thought  # Thinking is switched on for it, and a service switches it off.
        return
    reply, prompts = recited(
        tokenizer,
        taught,
        taught[taught.index("Yes.") :],
        request=chat(TURNS[:1]),
        max_thinking_tokens=99,
    )
    assert (reply.text.strip(), reply.finish_reason) == ("Yes.", "stop")
    assert (asked + taught).startswith(prompts[-1])
