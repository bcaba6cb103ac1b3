"""A real engine that hangs, works slowly or is idle, with the looks a few milliseconds apart."""

import asyncio
import itertools
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

from audition.serving import engine as torch_engine
from audition.serving.models import LoadedModels
from audition.serving.watchdog import until_hung
from tests.support.artifacts import service_spec, stored
from tests.support.models import save, tiny


def is_found_hung(progress, probe, looks=40):
    """Whether the watchdog gives its verdict within this many looks."""

    async def watch():
        counted, enough = itertools.count(), asyncio.Event()

        async def look():
            if next(counted) == looks:
                enough.set()
            return await progress()

        watching = asyncio.create_task(until_hung(look, probe, look_seconds=0.02))
        waiting = asyncio.create_task(enough.wait())
        await asyncio.wait([watching, waiting], return_when=asyncio.FIRST_COMPLETED)
        return watching.done()

    return asyncio.run(watch())


@pytest.fixture
def models(tmp_path):
    uri = stored(save(tiny(), tmp_path / "repo"), tmp_path / "work", "none")
    with closing(LoadedModels(service_spec(uri), Path())) as models:
        yield models


def test_an_idle_engine_is_probed_through_its_model_and_a_stuck_one_is_hung(models, monkeypatch):
    decoder, steps, freed = models.engine._decoder, [], threading.Event()
    step = decoder.step
    monkeypatch.setattr(decoder, "step", lambda work: steps.append(1) or step(work))
    asyncio.run(asyncio.wait_for(models._probe(), 60))
    assert steps == [1]
    monkeypatch.setattr(decoder, "step", lambda work: freed.wait() and step(work))
    try:
        assert is_found_hung(models.engine.progress, models._probe)
    finally:
        freed.set()


def test_one_long_step_is_progress_only_on_a_cpu(models):
    def compute_for_a_while():
        until = time.thread_time() + 2 * torch_engine._BUSY_SECONDS
        while time.thread_time() < until:
            pass

    def progress():
        return asyncio.run(models.engine.progress())

    progress()
    before = progress()
    assert progress() == before
    worker = threading.Thread(target=compute_for_a_while)
    worker.start()
    worker.join()
    assert (progress() == before) == torch.cuda.is_available()


async def never():
    await asyncio.Event().wait()


def test_an_engine_that_makes_progress_is_not_hung_however_long_the_probe_waits():
    looks = itertools.count()

    async def every_fifth_look():
        return next(looks) // 5

    assert not is_found_hung(every_fifth_look, never)


def test_a_probe_that_fails_has_been_answered():
    async def still():
        return 0

    async def failing():
        raise ValueError

    assert (is_found_hung(still, failing), is_found_hung(still, never)) == (False, True)
