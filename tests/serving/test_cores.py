import asyncio
import threading
from contextlib import closing

from filelock import FileLock

from audition.serving import cores
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.cores import SharedCores
from audition.serving.decoders import decoder_for
from audition.serving.engine import TorchEngine
from audition.submission import GenerationParams
from tests.support.models import tiny

NEVER = Ending(str, (), ())
PARAMS = GenerationParams(max_output_tokens=20)


def engine_of(lock, on_pass=lambda: None):
    decoder = decoder_for(tiny())
    step = decoder.step
    decoder.step = lambda work: on_pass() or step(work)
    return closing(TorchEngine(decoder, 8, SharedCores(lock)))


def test_two_busy_engines_alternate_and_never_work_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "TURN_SECONDS", 0)
    monkeypatch.setattr(cores, "PATIENCE_SECONDS", 600)
    order, at_work = [], threading.Lock()

    def passing(name):
        assert at_work.acquire(blocking=False)
        order.append(name)
        threading.Event().wait(0.02)
        at_work.release()

    lock = tmp_path / "cores.lock"
    with engine_of(lock, lambda: passing("a")) as a, engine_of(lock, lambda: passing("b")) as b:
        replies = [
            engine.generate(CompletionRequest([1, 2], PARAMS, 0, NEVER)) for engine in (a, b)
        ]
        assert replies[0].result() == replies[1].result()
        with FileLock(lock, timeout=60):  # Idle engines hold nothing.
            assert "".join(order) not in ("a" * 20 + "b" * 20, "b" * 20 + "a" * 20)


def test_a_service_that_hangs_in_its_turn_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "PATIENCE_SECONDS", 0.05)
    with FileLock(lock := tmp_path / "cores.lock"), engine_of(lock) as engine:
        assert (
            asyncio.run(engine.complete(CompletionRequest([1, 2], PARAMS, 0, NEVER)))[0].tokens
            == 20
        )
