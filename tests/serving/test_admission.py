from contextlib import ExitStack

import pytest

from audition.base.errors import TransientError
from audition.records import Placement
from audition.serving.admission import Admission
from tests.support.scripted import spec_of


@pytest.mark.parametrize(("engine", "kept"), [("torch", [0, 0, 0]), ("vllm", [3, 2, 0])])
def test_background_work_keeps_only_the_room_that_users_leave(engine, kept):
    admission = Admission(spec_of("m_v1", engine=engine, max_batch_candidates=16))
    with ExitStack() as held:
        background = [held.enter_context(admission.admit(background=True)) for _ in range(4)]
        for left in kept:
            with pytest.raises(TransientError, match="overloaded"):
                held.enter_context(admission.admit(background=True))
            held.enter_context(admission.admit(background=False))
            assert [each.is_set() for each in background] == [False] * left + [True] * (4 - left)
    assert (admission.users, admission.users_served) == (0, 3)


@pytest.mark.parametrize(
    ("engine", "cached", "given", "running"),
    [("vllm", 200, None, 50), ("vllm", 200, 8, 2), ("vllm", 0, None, 16), ("torch", 200, None, 16)],
)
def test_as_many_users_are_admitted_as_the_batch_holds(engine, cached, given, running):
    sizes = {"bytes_per_gpu": 1, "engine_share": 0.9, "cached_candidates": cached}
    spec = spec_of(
        "m_v1",
        engine=engine,
        placement=Placement(gpu_class="a", gpu_count=1, **sizes),
        max_batch_candidates=given,
        max_queued_requests=0,
    )
    admission = Admission(spec)
    with ExitStack() as held:
        for _ in range(running):  # Each has four candidates.
            held.enter_context(admission.admit(background=False))
        with pytest.raises(TransientError, match="overloaded"):
            held.enter_context(admission.admit(background=False))
