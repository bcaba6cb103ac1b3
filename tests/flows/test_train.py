"""When the train task launches a job, with the jobs' endings written out."""

from types import SimpleNamespace

import pytest

from audition.base.errors import PermanentError, TransientError
from audition.runtime import ServiceFault
from audition.tasks import train

TIME_LIMIT = ServiceFault(TransientError("job_time_limit", "", "").failure)
CANCELLED = ServiceFault(PermanentError("cancelled", "", "").failure)
OUTAGE = TransientError("storage_unavailable", "", "")


def nothing(*_, **__):
    return None


def answering(*answers):
    """A function that returns or raises each answer in turn."""
    left = iter(answers)

    def answer(*_, **__):
        if isinstance(found := next(left), Exception):
            raise found
        return found

    return answer


@pytest.fixture
def launcher(monkeypatch):
    launcher = SimpleNamespace(trouble=nothing, stop=nothing, recent_log=nothing, poll_seconds=0)
    launcher.started, launcher.cleared = [], []
    launcher.start = lambda spec, *_: launcher.started.append(spec.run_id)
    launcher.clear = launcher.cleared.append
    services = SimpleNamespace(launcher=lambda name: launcher)
    monkeypatch.setattr(train, "current_services", lambda: services)
    monkeypatch.setattr(train, "say", nothing)
    monkeypatch.setattr(train, "_warn", nothing)
    return launcher


@pytest.fixture
def training():
    finetune = SimpleNamespace(launcher="local", nodes=2, processes_per_node=1)
    run = SimpleNamespace(name="a-run", seconds_left=answering(*range(20)))
    training = train.Training(run, SimpleNamespace(finetune=finetune, steps=1, run_id="a-run"))
    training.reports = SimpleNamespace(result=nothing, failure=nothing, forget_failure=nothing)
    training.board = SimpleNamespace(update=nothing)
    training.secrets, training.last_checkpoint = dict, int
    return training


def test_a_job_with_a_result_is_cleared_away_though_a_rank_has_hung_as_it_exits(launcher, training):
    training.reports.result = answering(None, None, OUTAGE, "done")
    assert (train.train.fn(training), launcher.cleared) == ("done", ["a-run"])


def test_a_time_limit_costs_a_retry_only_if_the_job_saved_no_checkpoint(launcher, training):
    launcher.trouble = lambda name: TIME_LIMIT
    training.last_checkpoint = lambda: 100 * min(5, len(launcher.started))
    with pytest.raises(TransientError, match="job_time_limit"):
        train.train.fn(training)
    assert len(launcher.started) == 6
    with pytest.raises(TransientError, match="job_time_limit"):
        train.train.fn(training)
    assert len(launcher.started) == 7


def test_a_retry_after_an_outage_does_not_replace_a_job_that_was_cancelled(launcher, training):
    launcher.trouble, launcher.stop = lambda name: CANCELLED, answering(OUTAGE, None)
    with pytest.raises(TransientError):
        train.train.fn(training)
    with pytest.raises(PermanentError, match="cancelled"):
        train.train.fn(training)
    assert launcher.started == ["a-run"]
