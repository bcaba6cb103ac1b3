"""The vLLM engine and its failures, against a fake child process."""

import asyncio
import json
import os
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from audition.base.errors import AuditionError, TransientError
from audition.base.home import Home
from audition.base.processes import Detached
from audition.prompting.chat import ChatRequest
from audition.prompting.thinking import THINK, Thinking
from audition.records import Placement
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.vllm import VllmEngine
from audition.serving.vllm_artifact import VllmArtifact
from audition.storage import FolderStore
from audition.submission import GenerationParams
from tests.support.artifacts import listed_in, service_spec, stored
from tests.support.models import save, tiny, tokenizer
from tests.support.scripted import SECRET
from tests.support.stack import eventually

ENDING = Ending(lambda ids: "".join(map(chr, ids)), {0}, ["\n"])
PLACEMENT = Placement(gpu_class="a", gpu_count=4, bytes_per_gpu=1, engine_share=0.8)
SPEC = service_spec(engine="vllm", placement=PLACEMENT)
ARTIFACT = VllmArtifact(Path("/models/m"))
WARNING = "(APIServer pid=7) WARNING 01-01 04:14:09 This can cause `OSError: Too many open files`."


class Fake:
    def __init__(self, folder):
        self.script = folder / "script.json"
        self.behave(ids=list(b"Hi\nthere"))

    def behave(self, **script):
        self.script.write_text(json.dumps(script))

    def seen(self, name):
        entries = map(json.loads, self.script.with_suffix(".log").read_text().splitlines())
        return [entry[name] for entry in entries if name in entry]


@pytest.fixture
def fake(tmp_path, monkeypatch):
    source = Path(__file__).parents[1] / "support/fake_vllm.py"
    (tmp_path / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{source}" "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_VLLM", str(tmp_path / "script.json"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not for vLLM")
    return Fake(tmp_path)


@pytest.fixture
def engine(fake):
    with closing(VllmEngine(SPEC, ARTIFACT)) as engine:
        yield engine


def complete(engine, seed=None, **params):
    return asyncio.run(
        engine.complete(CompletionRequest([1, 2, 3], GenerationParams(**params), seed, ENDING))
    )


def test_it_counts_as_dead_once_the_reward_models_gpu_is_lost(engine, monkeypatch):
    for fault in (None, "CUDA error: device-side assert triggered"):
        monkeypatch.setattr("audition.serving.vllm.device_fault", lambda fault=fault: fault)
        with pytest.raises(ZeroDivisionError):
            asyncio.run(engine.compute(lambda: 1 / 0))
        assert engine.alive == (fault is None)
    assert fault in engine.last_words()


def test_it_is_started_on_loopback_with_the_placement_and_without_the_stores_keys(fake, engine):
    (arguments,), (environment,) = fake.seen("arguments"), fake.seen("environment")
    assert arguments[:2] == ["serve", "/models/m"]
    assert set(arguments) >= {
        "--host=127.0.0.1",
        "--generation-config=vllm",
        "--max-model-len=2048",
        "--tensor-parallel-size=4",
        "--gpu-memory-utilization=0.8",
    }
    assert environment["VLLM_NO_USAGE_STATS"] == "1"
    assert "AWS_SECRET_ACCESS_KEY" not in environment
    engine.close()
    assert not psutil.pid_exists(fake.seen("pid")[0])


def test_candidates_are_asked_for_at_once_and_cut_at_their_stopping_word(fake, engine):
    completions = complete(engine, seed=2, best_of=3, min_p=0.1, repetition_penalty=1.2)
    assert [(c.text, c.mean_log_probability) for c in completions] == [
        ("Hi", -1),
        ("Hi", -2),
        ("Hi", -3),
    ]
    (body,) = fake.seen("body")
    wanted = {"prompt": [1, 2, 3], "n": 3, "seed": 128, "min_p": 0.1, "stop_token_ids": [0]}
    assert body.items() >= wanted.items()
    assert body["repetition_penalty"] == 1.2


def test_only_a_reply_that_ran_out_of_tokens_is_trimmed(fake, engine):
    request = CompletionRequest([1], GenerationParams(), None, replace(ENDING, trims=True))
    for said, kept in ((b"Hi. And th", "Hi."), (b"Hi. And so\n", "Hi. And so")):
        fake.behave(ids=list(said))
        (done,) = asyncio.run(engine.complete(request))
        assert (done.text, done.trimmed) == (kept, kept == "Hi.")


def test_callers_get_cache_salts_of_their_own_and_true_endings(fake, engine):
    fake.behave(ids=list(b"Hi there"))
    asked = [("a", []), ("b", ["there"]), ("a", [])]
    params = GenerationParams(best_of=1)
    calls = (
        engine.complete(CompletionRequest([1], params, None, ENDING.also_at(stop), who))
        for who, stop in asked
    )
    done = [asyncio.run(call)[0] for call in calls]
    assert [(c.text, c.tokens, c.finish_reason) for c in done[:2]] == [
        ("Hi there", 8, "length"),
        ("Hi ", 8, "stop"),
    ]
    first, other, again = (body["cache_salt"] for body in fake.seen("body"))
    assert first == again != other


def test_a_greedy_reply_is_generated_once(fake, engine):
    assert len(complete(engine, temperature=0, best_of=4)) == 4
    assert fake.seen("body")[0]["n"] == 1


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ({"ids": [65], "count": 1}, "engine_failed.*1 candidates, not 8"),
        ({"ids": None}, "engine_failed"),
        ({"ids": []}, "engine_failed"),
        ({"error": "too long"}, "engine_failed.*HTTP 400.*too long"),
        ({"error": "Out of range float values are not JSON compliant"}, "weights_not_finite"),
    ],
)
def test_an_answer_that_is_not_what_was_asked_for_is_an_error(fake, engine, script, said):
    fake.behave(**script)
    with pytest.raises(AuditionError, match=said):
        complete(engine, best_of=8)


def streaming(engine, on_tokens):
    return engine.complete(CompletionRequest([1], GenerationParams(), None, ENDING, "", on_tokens))


def test_a_stream_tells_its_tokens_and_ends_as_the_whole_answer_does(fake, engine):
    for at_once, expected in ((1, [b"H", b"Hi", b"Hi!"]), (3, [b"Hi!"])):
        told = []
        fake.behave(ids=list(b"Hi!!"), at_once=at_once)
        assert asyncio.run(streaming(engine, told.append)) == complete(engine)
        assert list(map(bytes, told)) == expected


def test_a_stream_is_hung_up_on_when_the_reply_ends_or_its_caller_gives_up(fake, engine):
    async def give_up():
        asking = asyncio.ensure_future(streaming(engine, lambda _: asking.cancel()))
        await asyncio.wait([asking])
        await asyncio.to_thread(eventually, lambda: len(fake.seen("hung_up")) == 2)

    fake.behave(ids=list(b"Hi\nthere"), at_once=8, hangs=True)
    assert asyncio.run(streaming(engine, print))[0].text == "Hi"
    fake.behave(ids=[65], hangs=True)
    asyncio.run(give_up())


def test_a_stream_that_fails_is_an_error(fake, engine):
    not_a_number = {"index": 0, "token_ids": [65], "logprobs": {"token_logprobs": [None]}}
    for script, said in (
        ({"error": "too long"}, "engine_failed.*HTTP 400.*too long"),
        ({"cut_off": True}, "engine_failed.*cut off"),
        ({"last_event": {"error": {"message": "It broke"}}}, "engine_failed.*It broke"),
        ({"last_event": {"choices": [not_a_number]}}, "weights_not_finite"),
    ):
        fake.behave(ids=[65], **script)
        with pytest.raises(AuditionError, match=said):
            asyncio.run(streaming(engine, print))


def test_a_caller_who_gives_up_is_hung_up_on_vllm_too(fake, engine):
    async def give_up():
        asking = asyncio.ensure_future(
            engine.complete(CompletionRequest([1], GenerationParams(), None, ENDING))
        )
        await asyncio.to_thread(eventually, lambda: fake.seen("body"))
        asking.cancel()
        return await asyncio.to_thread(eventually, lambda: fake.seen("hung_up"))

    fake.behave(hangs=True)
    assert asyncio.run(give_up()) == [True]


@pytest.mark.parametrize(
    ("cause", "code", "kind"),
    [
        ("ValueError: No available memory for the cache blocks.", "out_of_memory", "platform"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "out_of_memory", "platform"),
        ("KeyError: 'layers.2.mlp.weight'", "model_load_failed", "permanent"),
    ],
)
def test_a_failed_start_names_its_first_cause(fake, cause, code, kind):
    fake.behave(fails_to_start=[WARNING, f"ERROR {cause}", "RuntimeError: See above."])
    with pytest.raises(AuditionError) as raised:
        VllmEngine(SPEC, ARTIFACT)
    assert (raised.value.code, raised.value.kind) == (code, kind)
    assert cause.partition(": ")[2] in raised.value.message


@pytest.mark.parametrize(
    ("reason", "rest"),
    [
        ("Model architectures ['X'] are not supported for now", ". Supported architectures: [Y]"),
        (
            "Model architecture X was supported in vLLM until v0.9, and is not supported anymore",
            ".",
        ),
        ("model type `x` but Transformers does not recognize this architecture", ". This could be"),
    ],
)
def test_an_architecture_that_vllm_cannot_run_is_named(fake, reason, rest):
    counted = "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig"
    fake.behave(fails_to_start=[counted, f"(APIServer pid=7)   Value error, {reason}{rest}"])
    with pytest.raises(AuditionError) as raised:
        VllmEngine(SPEC, ARTIFACT)
    assert (raised.value.code, raised.value.kind) == ("unsupported_architecture", "permanent")
    assert raised.value.message.endswith(f"{reason}.")


def test_an_image_without_vllm_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AuditionError, match=r"engine_missing.*serving image"):
        VllmEngine(SPEC, ARTIFACT)


@pytest.fixture
def service(fake, tmp_path):
    """A whole chat server with a reward model, as a process."""
    model = save(tiny(), tmp_path / "model")
    reward = {"role": "reward", "reward_repo": str(save(tiny(labels=1), tmp_path / "reward"))}
    spec = service_spec(
        stored(model, tmp_path / "a", "none"),
        reward_uri=stored(model, tmp_path / "b", "none", **reward),
        engine="vllm",
        variants_uri=listed_in(FolderStore(tmp_path)),
    )
    runtime = LocalRuntime(Home(tmp_path))
    with ServiceCaller(f"{runtime.create(spec)}/{SECRET}", "m_v1") as caller:
        eventually(lambda: caller.is_ready() or runtime.trouble(spec.id))
        yield runtime, caller
    runtime.delete(spec.id)


def test_the_server_answers_through_vllm_and_exits_when_that_dies(fake, service):
    runtime, caller = service
    fake.behave(ids=tokenizer().encode(" Hello</s>", add_special_tokens=False))
    reply = caller.chat(ChatRequest(), timeout=60)
    assert (reply.model_output, len({c.score for c in reply.candidates})) == (" Hello", 1)
    fake.behave(dies="RuntimeError: CUDA error: an illegal memory access")
    with pytest.raises(TransientError, match="engine_failed"):
        caller.chat(ChatRequest(), timeout=60)
    failure = eventually(lambda: runtime.trouble(SPEC.id)).failure
    assert (failure.code, "illegal memory access" in failure.message) == ("engine_died", True)


@pytest.mark.slow
@pytest.mark.long
def test_the_server_exits_when_vllm_freezes_although_nobody_is_asking(fake, service):
    runtime, _ = service
    psutil.Process(fake.seen("pid")[0]).suspend()
    failure = eventually(lambda: runtime.trouble(SPEC.id), 300).failure
    assert (failure.code, "no progress" in failure.message) == ("engine_died", True)


def test_vllms_answers_are_progress_but_do_not_hide_a_stuck_reward_model(engine):
    async def moves_with_an_answer():
        before = await engine.progress()
        await engine.complete(CompletionRequest([1], GenerationParams(), None, ENDING))
        return await engine.progress() != before

    async def without_and_with_stuck_work():
        free, begun, freed = await moves_with_an_answer(), threading.Event(), threading.Event()
        stuck = asyncio.create_task(engine.compute(lambda: begun.set() or freed.wait()))
        await asyncio.to_thread(begun.wait)
        try:
            return free, await moves_with_an_answer()
        finally:
            freed.set()
            await stuck

    assert asyncio.run(without_and_with_stuck_work()) == (True, False)


def test_a_server_that_is_told_to_stop_takes_vllm_with_it(fake, service, tmp_path):
    child = psutil.Process(fake.seen("pid")[0])
    server = Detached.recorded(tmp_path / "services/m/1-chat/process.json")
    server.process().terminate()
    eventually(lambda: not server.alive)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert not (tmp_path / "services/m/1-chat/error.json").exists()


def test_a_thought_is_not_cut_by_stopping_words_and_a_reply_not_lengthened_by_it(fake, engine):
    ending = replace(ENDING, thinking=Thinking((THINK,)), thinking_tokens=20, reply_tokens=4)
    done = []
    for said in (b"<think>a\nb</think>", b"No thought at all", b"No\nthought"):
        fake.behave(ids=list(said))
        done += asyncio.run(
            engine.complete(CompletionRequest([1], GenerationParams(), None, ending))
        )
    assert [(c.text, c.tokens) for c in done] == [("", 18), ("No t", 4), ("No", 3)]
    assert bytes(done[0].thought.ids) == b"<think>a\nb</think>"
    assert fake.seen("body")[0]["stop"] == ["</think>"]
