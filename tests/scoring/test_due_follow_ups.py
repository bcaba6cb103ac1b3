from types import SimpleNamespace

import pytest

from audition.base.errors import PermanentError
from audition.scoring.follow_ups import is_due
from audition.scoring.settings import Evaluation, Profiling

NAMES = ("evaluate", "profile", "notify")


def due(deploys, ended_with=None, evaluation=Evaluation, profiling=Profiling):
    run = SimpleNamespace(error=ended_with and SimpleNamespace(code=ended_with))
    history = [SimpleNamespace(status=each) for each in ("pending", "deployed") * deploys]
    record = SimpleNamespace(history=history, scores={}, follow_ups={"profile": run})
    return [name for name in NAMES if is_due(record, name, evaluation, profiling)]


def test_the_first_deploy_starts_all_that_are_not_switched_off():
    assert due(1) == list(NAMES)
    off = (lambda: Evaluation(after_deploy=False), lambda: Profiling(after_deploy=False))
    assert due(1, None, *off) == ["notify"]


@pytest.mark.parametrize(
    ("code", "expected"), [(None, []), ("cancelled", []), ("superseded", ["profile"])]
)
def test_a_later_deploy_starts_only_what_lost_its_service(code, expected):
    assert due(2, code) == expected


def test_a_model_that_has_not_passed_a_floor_is_evaluated_at_every_deploy():
    assert due(2, None, lambda: Evaluation(topics=[{"name": "safety", "floor": 1}])) == ["evaluate"]


def test_settings_that_cannot_be_read_hold_nothing_back():
    def invalid():
        raise PermanentError("block_invalid", "", "")

    assert due(1, None, invalid, invalid) == list(NAMES)
    assert due(2, None, invalid, invalid) == ["evaluate"]
