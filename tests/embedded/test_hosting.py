"""One home, seen from machines of different names."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict

import pytest

from audition import AuditionError, Client
from audition.base.home import Home
from audition.base.processes import Detached
from audition.embedded import hosting
from tests.support.stack import RunningStack, eventually


@pytest.fixture
def move_to(monkeypatch):
    return lambda name: monkeypatch.setattr("socket.gethostname", lambda: name)


@pytest.fixture
def claimed(tmp_path, move_to):
    """A home that login1 has just claimed, as login2 sees it."""
    (home := Home(tmp_path / "home")).create()
    move_to("login1")
    with hosting.claiming(home):
        move_to("login2")
    return home


@pytest.mark.parametrize("verb", ["up", "down"])
def test_a_second_login_node_is_refused_and_changes_nothing(claimed, verb):
    before = (claimed.stack / "host").read_text()
    with pytest.raises(AuditionError, match=r"stack_elsewhere.*on login1, and this is login2"):
        getattr(Client(home=claimed.root), verb)()
    assert (claimed.stack / "host").read_text() == before
    assert list(claimed.stack.glob("*.json")) == []


def test_a_dead_nodes_claim_lapses(claimed, monkeypatch):
    later = time.time() + hosting.LAPSE_SECONDS + 1
    monkeypatch.setattr("time.time", lambda: later)
    assert Client(home=claimed.root).down().stopped_processes == 0


def test_a_home_that_is_down_can_be_used_elsewhere_at_once(claimed, move_to):
    move_to("login1")
    Client(home=claimed.root).down()
    move_to("login2")
    assert Client(home=claimed.root).down().stopped_processes == 0


def test_a_laptop_that_has_a_new_name_keeps_its_running_stack(stack, move_to):
    home = Home(stack.home)
    assert json.loads((home.stack / "host").read_text())["host"] != "on-another-network"
    move_to("on-another-network")
    hosting.refuse_another_hosts(home)


def test_a_stack_that_wakes_to_find_another_in_its_place_ends(claimed):
    (claimed.stack / "server.json").write_text(json.dumps(asdict(Detached(2**22 + 1, 0))))
    code = "from audition.embedded import hosting as h; h.renew_or_yield(h.Home.locate(), 'server')"
    env = os.environ | {"AUDITION_HOME": str(claimed.root)}
    with hosting.claiming(claimed):
        status = subprocess.run([sys.executable, "-c", code], env=env).returncode
    assert status == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.long
def test_a_copy_of_a_running_home_opens_elsewhere_once_its_claim_has_lapsed(tmp_path, move_to):
    with RunningStack(tmp_path / "home") as first:
        first.client.create_key("me")
        claim = first.home / "stack/host"
        written = claim.read_text()
        eventually(lambda: claim.read_text() != written)
        drafts = shutil.ignore_patterns("*.draft")
        shutil.copytree(first.home, tmp_path / "copy", ignore=drafts)
    move_to("login2")
    copy = Client(home=tmp_path / "copy")

    def is_refused():
        try:
            copy.down()
        except AuditionError as error:
            return error.code == "stack_elsewhere"
        return False

    eventually(lambda: not is_refused(), 2 * hosting.LAPSE_SECONDS, pause=2)
    with RunningStack(tmp_path / "copy") as second:
        keys = second.client.keys()
    assert [key.name for key in keys] == ["me"]
