from contextlib import ExitStack

import pytest

from audition.base.errors import TransientError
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
