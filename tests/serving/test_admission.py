import asyncio

import pytest

from audition.base.errors import TransientError
from audition.records import Placement
from audition.serving.admission import Admission
from audition.submission import GenerationParams
from tests.support.scripted import spec_of, variant_of


class Callers:
    """Requests that stay in the engine until they are told to end."""

    def __init__(self, runner, **options):
        self.admission, self.turns = Admission(spec_of(**options)), []
        self._runner, self._tasks = runner, []

    def ask(self, name="m_v1", priority=None, best_of=4):
        """Returns its task. It raises if it is refused."""
        variant = variant_of(name, generation_params=GenerationParams(best_of=best_of))

        async def request():
            async with self.admission.admit(variant, priority) as displaced:
                self.turns.append((name, displaced, task))
                await asyncio.Event().wait()

        task = self._runner.get_loop().create_task(request())
        self._tasks.append(task)
        self._settle()
        return task.result() if task.done() else task

    def end(self, task):
        task.cancel()
        self._settle()

    def _settle(self):
        for _ in range(3):
            self._runner.run(asyncio.sleep(0))


@pytest.fixture
def callers():
    with asyncio.Runner() as runner:
        yield lambda **options: Callers(runner, **options)


@pytest.mark.parametrize(("engine", "kept"), [("torch", [0, 0, 0]), ("vllm", [3, 2, 0])])
def test_background_work_keeps_only_the_room_that_users_leave(callers, engine, kept):
    all_ = callers(engine=engine, max_batch_candidates=16)
    for _ in range(4):
        all_.ask(priority="background")
    for left in kept:
        with pytest.raises(TransientError, match="overloaded"):
            all_.ask(priority="background")
        all_.ask()
        displaced = [event.is_set() for _, event, _ in all_.turns[:4]]
        assert displaced == [False] * left + [True] * (4 - left)
    assert all_.admission.queues["m_v1"].served == 3


@pytest.mark.parametrize(
    ("engine", "cached", "given", "running"),
    [("vllm", 200, None, 50), ("vllm", 200, 8, 2), ("vllm", 0, None, 16), ("torch", 200, None, 16)],
)
def test_as_many_users_are_admitted_as_the_batch_holds(callers, engine, cached, given, running):
    sizes = {"bytes_per_gpu": 1, "engine_share": 0.9, "cached_candidates": cached}
    placement = Placement(gpu_class="a", gpu_count=1, **sizes)
    options = {"max_batch_candidates": given, "max_queued_requests": 0}
    all_ = callers(engine=engine, placement=placement, **options)
    for _ in range(running):  # Each has four candidates.
        all_.ask()
    assert len(all_.turns) == running
    with pytest.raises(TransientError, match="overloaded"):
        all_.ask()


def test_a_newcomer_goes_before_a_floods_queue(callers):
    all_ = callers(max_batch_candidates=8)
    flood = [all_.ask("flood") for _ in range(18)]
    all_.ask("newcomer")
    assert [name for name, *_ in all_.turns] == ["flood"] * 3
    all_.end(flood[0])
    assert [name for name, *_ in all_.turns[3:]] == ["newcomer"]


def test_busy_variants_get_equal_candidates_whatever_their_best_of(callers):
    all_, sizes = callers(max_batch_candidates=32), {"wide": 8, "narrow": 1}
    for name, best_of in sizes.items():
        for _ in range(20 if name == "wide" else 40):
            all_.ask(name, best_of=best_of)
    for ended in range(200):  # The oldest ends, and its caller asks again.
        name, _, task = all_.turns[ended]
        all_.end(task)
        all_.ask(name, best_of=sizes[name])
    got = [sum(sizes[n] for n, *_ in all_.turns[20:] if n == name) for name in sizes]
    assert min(got) > 0.6 * max(got)


def test_one_who_hangs_up_in_the_queue_costs_no_turn(callers):
    all_ = callers(max_batch_candidates=1)
    first, gone, last = (all_.ask() for _ in range(3))
    all_.end(gone)
    all_.end(first)
    assert [task for *_, task in all_.turns] == [first, last]
