from types import SimpleNamespace

from audition.base.errors import TransientError
from audition.tasks import train


def test_a_job_with_a_result_is_cleared_away_though_a_rank_has_hung_as_it_exits(monkeypatch):
    answers = iter([None, None, TransientError("storage_unavailable", "", ""), "done"])

    def result():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    def nothing(*_, **__):
        return None

    cleared = []
    launcher = SimpleNamespace(start=nothing, trouble=nothing, poll_seconds=0, clear=cleared.append)
    finetune = SimpleNamespace(launcher="local", nodes=2, processes_per_node=1)
    polls_left = iter(range(10))
    training = SimpleNamespace(
        run=SimpleNamespace(name="a-run"),
        spec=SimpleNamespace(finetune=finetune, steps=1, run_id="a-run"),
        reports=SimpleNamespace(result=result, forget_failure=nothing),
        board=SimpleNamespace(update=nothing),
        seconds_left=lambda watch: next(polls_left),
        secrets=dict,
    )
    services = SimpleNamespace(launcher=lambda name: launcher)
    monkeypatch.setattr(train, "current_services", lambda: services)
    monkeypatch.setattr(train, "say", nothing)
    assert (train.train.fn(training), cleared) == ("done", ["a-run"])
