"""Takes a tiny model of one architecture along deploy's path, and says how it fared."""

import re
import warnings
from dataclasses import dataclass

import transformers
from safetensors.torch import load_file

from audition.base.errors import summary
from audition.checkpoint.quantizing.direct import DirectConversion
from audition.checkpoint.reading.source import HubAccess
from audition.prompting.chat import ChatRequest
from audition.prompting.prompt import build_prompt
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.serving.decoders import SharedDecoder
from audition.submission.policy import Policy
from tests.conformance.comparing import (
    ROUNDED_TOLERANCE,
    Request,
    Served,
    assert_answers_like,
    ids_of,
    log_probabilities,
    text,
)
from tests.conformance.shrinking import HEAD_WIDTHS, WINDOW, tiny_config, tiny_model
from tests.support.models import checked, load, save, tokenizer

QUANTIZED = "Served and quantized"
PARTLY_QUANTIZED = "Served and quantized, but for its experts"
UNQUANTIZED = "Served unquantized"
REFUSED = "Refused"
UNTESTED = "Not tested"
VERDICTS = (QUANTIZED, PARTLY_QUANTIZED, UNQUANTIZED, REFUSED, UNTESTED)

# The repo is sound, so any other refusal, such as `tensor_missing`, names a wrong cause.
_CAUSES = {"not_a_causal_model", "unsupported_architecture"}
# What sets one architecture's message apart from another's of the same cause.
_PARTICULARS = {
    r" \([^)]*\)| beside \S+|^the model is stored unquantized: |\.$": "",
    r"is a \S+, not": "is not",
    r"(class for|cannot load) \S+": r"\1 it",
    r"\S+ has no text model": "it has no text model",
    r"\w+ForCausalLM": "its causal class",
    r"(only the whole model can load) \S+": r"\1 some of its tensors",
}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str = ""


class UntestableError(Exception):
    """transformers itself cannot build, save, load or run a tiny model of the architecture."""

    outcome = Outcome(UNTESTED, "No tiny one, made from its default config, runs in transformers")


def deploy(kind, folder):
    """Raises where Audition crashes, fails after preflight, or serves another model's ids."""
    repo = folder / "repo"
    source, failure = _source(kind, repo)
    found = checked(repo, quantization="none") if (repo / "tokenizer.json").exists() else None
    if found and found.problems and {each.code for each in found.problems} <= _CAUSES:
        problem = found.problems[0]
        return Outcome(REFUSED, f"`{problem.code}`: {_in_general(problem.message, repo)}")
    if failure:
        raise UntestableError(failure)
    assert not found.problems, found.problems
    artifact = _conversion(found, folder / "none").write()
    _assert_prompts_like_the_source(found.submission.formatter, artifact)
    assert_chats_like(source, artifact)
    return _quantized(repo, folder / "w8")


def assert_chats_like(reference, artifact):
    """A first turn, and then its next turn beside another chat with several candidates."""
    served = Served(artifact)
    first = Request(text(2 * WINDOW + 3))
    (replies,) = served.replies(first)
    assert_answers_like(reference, first, replies)
    second = Request([*first.prompt, *ids_of(replies[0]), *text(4, seed=1)], best_of=2)
    other = Request(text(WINDOW - 3, seed=2), best_of=3, greedy=False)
    for request, replies in zip((second, other), served.replies(second, other), strict=True):
        assert_answers_like(reference, request, replies)


def _assert_prompts_like_the_source(formatter, artifact):
    """transformers picks a tokenizer's class by the architecture, too."""
    said = "Hello there, it's 2026!"
    vocabulary, request = Vocabulary.load(artifact), ChatRequest().followed_by("User", said)
    prompt = build_prompt(request, Renderer.of(formatter, vocabulary.chat_template), vocabulary, 99)
    messages = [{"role": "user", "content": said}]
    wanted = tokenizer().apply_chat_template(messages, add_generation_prompt=True)
    assert prompt.ids == wanted["input_ids"]


def _source(kind, repo):
    """The saved model as plain transformers loads it, or else why there is none."""
    failures = []
    for width in HEAD_WIDTHS:
        try:
            with warnings.catch_warnings(action="ignore"):
                model = tiny_model(tiny_config(kind, width))
                source = load(save(model, repo), type(model))
                log_probabilities(source, text(2 * WINDOW), text(2))
        except Exception as error:
            failures.append(summary(error, 200))
        else:
            return source, None
    return None, failures[0]


def _quantized(repo, scratch):
    found = checked(repo)
    assert not found.problems, found.problems
    conversion = _conversion(found, scratch)
    artifact = conversion.write()
    tensors = {k: v for f in artifact.glob("*.safetensors") for k, v in load_file(f).items()}
    if not any(name.endswith("_packed") for name in tensors):
        (note,) = [note for note in found.notes if "unquantized" in note]
        return Outcome(UNQUANTIZED, _in_general(note, repo))
    done_with = []
    quality = conversion.measure(done_with.append)
    assert len(done_with) == len(set(done_with)), "A tensor was read after its files could go."
    assert quality.mean_kl > 0
    Policy().enforce_quality("w8", quality.mean_kl)
    request = Request(text(2 * WINDOW + 3), best_of=2)
    reference, served = load(artifact, _auto_class(artifact)), Served(artifact)
    assert_answers_like(reference, request, *served.replies(request))
    if isinstance(served.decoder, SharedDecoder):
        (replies,) = Served(artifact, exact=False).replies(request)
        assert_answers_like(reference, request, replies, ROUNDED_TOLERANCE)
    has_plain_experts = any(
        ("experts" in name or tensor.ndim == 3)
        and tensor.is_floating_point()
        and min(tensor.shape[-2:]) >= 64
        for name, tensor in tensors.items()
        if tensor.ndim > 1
    )
    assert not has_plain_experts or any("unquantized" in note for note in found.notes)
    return Outcome(PARTLY_QUANTIZED if has_plain_experts else QUANTIZED)


def _auto_class(artifact):
    config = transformers.AutoConfig.from_pretrained(artifact)
    is_listed = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return (
        transformers.AutoModelForCausalLM if is_listed else transformers.AutoModelForImageTextToText
    )


def _conversion(found, scratch):
    return DirectConversion(found.recipes["model"], HubAccess(), scratch)


def _in_general(message, repo):
    message = message.replace(str(repo), "the model")
    for pattern, general in _PARTICULARS.items():
        message = re.sub(pattern, general, message)
    return message
