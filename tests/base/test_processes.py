import os
from dataclasses import replace

from audition.base.processes import Detached, bind_loopback


def test_a_reused_pid_is_not_taken_for_the_recorded_process(tmp_path):
    record = tmp_path / "process.json"
    sleep = ["-n1", "-r1", "import time; time.sleep(120)"]
    started = Detached.start("timeit", sleep, record=record, log=tmp_path / "log", env=os.environ)
    try:
        assert Detached.recorded(record) == started
        earlier_owner = replace(started, started=started.started - 60)
        earlier_owner.stop()
        assert started.alive
        assert not earlier_owner.alive
    finally:
        started.stop()
    assert not started.alive


def test_a_taken_port_gives_way_to_a_free_one():
    with bind_loopback() as first, bind_loopback(first.getsockname()[1]) as second:
        assert second.getsockname()[0] == "127.0.0.1"
        assert second.getsockname() != first.getsockname()
