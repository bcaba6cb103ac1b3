import csv
import io
import json
import re
from contextlib import ExitStack

import pytest

from audition.base.home import Home
from audition.cli.main import run
from audition.prompting.chat import ChatRequest
from audition.registry import Database, Registry
from audition.submission import Submission
from tests.arena.votes import write_votes
from tests.support.scripted import ScriptedService


@pytest.fixture
def audition(home, capsys):
    def audition(*arguments, status=0):
        assert run(list(map(str, arguments))) == status
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return audition


def test_reading_a_new_home_creates_nothing(audition, home):
    assert audition("leaderboard", "--json") == []
    assert audition("auto-deactivate", "--dry-run", "--json")["actions"] == []
    assert audition("votes", "imports", "--json") == audition("votes", "voters", "--json") == []
    assert audition("battle", "Hi", "--json", status=1)["error"]["code"] == "too_few_models"
    assert audition("vote", "1", "a", "--json", status=2)["error"]["code"] == "battle_not_found"
    refusal = audition("votes", "unimport", 1, "--json", status=2)
    assert refusal["error"]["code"] == "import_not_found"
    assert not home.exists()


def test_import_rate_and_rehearse_without_a_stack(audition, home, tmp_path):
    records = ("o-a_v1", "o-b_v1", 100, 100), ("o-a_v1", "o-c_v1", 160, 40), ("=x", "y", 1)
    votes = write_votes(tmp_path / "votes.csv", *records)
    assert audition("--json", "votes", "import", votes)["imported"] == 401
    assert audition("votes", "import", votes) == "401 votes were imported before.\n"
    registry = Registry(Database.of(Home.locate()))
    for name in "abc":
        ticket = registry.submissions.register(Submission(model_repo=f"o/{name}"), actor="me")
        registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="me")

    third = audition("leaderboard", "--json")[2]
    assert (third["submission_id"], third["num_battles"], third["win_ratio"]) == (
        "o-c_v1",
        200,
        0.2,
    )
    assert "o-c_v1  deployed  839 " in audition("leaderboard")
    rows = csv.DictReader(io.StringIO(audition("leaderboard", "--csv")))
    assert [row["submission_id"] for row in rows][2:] == ["o-c_v1", "'=x", "y"]

    decision = audition("auto-deactivate", "--dry-run", "--json")
    assert [(a["action"], a["target"]) for a in decision["actions"]] == [("deactivate", "o-c_v1")]
    assert decision["actions"][0]["evidence"]["votes"]["rating"] == pytest.approx(
        third["rating"], abs=0.01
    )
    assert "proven below the bar" in audition("auto-deactivate", "--dry-run")
    tried = ("auto-deactivate", "--dry-run", "--set", "min_battles=500")
    assert audition(*tried, "--json")["actions"] == []
    assert re.search(r"keep +o-c_v1 +200 of 500 battles", audition(*tried))
    assert registry.records.get("o-c_v1").status == "deployed"
    assert not (home / "stack" / "server.json").exists()


def test_an_import_is_listed_and_taken_back(audition, tmp_path):
    audition("votes", "import", write_votes(tmp_path / "good.csv", ("a", "b", 3, 2)))
    board = audition("leaderboard", "--json")
    said = audition("votes", "import", write_votes(tmp_path / "bad.csv", ("a", "b", 0, 9)))
    assert "9 votes were taken as new" in said
    assert "`audition votes unimport 2`" in said
    listed = audition("votes", "imports", "--json")
    assert [(each["id"], each["file"], each["votes"]) for each in listed] == [
        (1, "good.csv", 5),
        (2, "bad.csv", 9),
    ]
    assert "2   bad.csv   9 " in audition("votes", "imports")
    assert audition("votes", "unimport", 2, "--json")["votes"] == 9
    assert audition("leaderboard", "--json") == board
    for absent in (2, 10**30, "bad.csv"):
        refusal = audition("votes", "unimport", absent, "--json", status=2)
        assert refusal["error"]["code"] == "import_not_found"
    assert "5 votes left the ratings" in audition("votes", "unimport", 1)


def test_voters_are_listed_voided_restored_and_forgotten(audition, tmp_path):
    rows = ["x,y,model_a,busy"] * 3 + [f"x,y,model_b,user-{n}" for n in range(60)]
    (file := tmp_path / "votes.csv").write_text("\n".join(["model_a,model_b,winner,voter", *rows]))
    audition("votes", "import", file)
    busiest, *rest = audition("votes", "voters", "--json")
    pseudonym = busiest["voter"]
    assert busiest == {"voter": pseudonym, "votes": 3, "weight": 3, "voided": False}
    tables = [audition("votes", "voters", *more).splitlines() for more in ([], ["--all"])]
    assert (len(rest), *map(len, tables)) == (60, 51, 62)
    assert audition("votes", "void", "busy", "--json")["votes"] == 3
    assert audition("votes", "voters").splitlines()[1].split() == [pseudonym, "3", "voided"]
    assert audition("votes", "restore", pseudonym) == "Restored 3 votes.\n"
    refusal = audition("votes", "forget", "busy", "--key", "app", "--json", status=2)
    assert refusal["error"]["code"] == "key_not_found"
    assert audition("votes", "forget", "busy", "--json")["votes"] == 3
    assert pseudonym not in audition("votes", "voters", "--all")


def test_the_leaderboards_notes_stay_off_stdout(audition, capsys, tmp_path):
    audition("votes", "import", write_votes(tmp_path / "votes.csv", ("a", "b", 3, 2)))
    assert audition("leaderboard", "--style-control", "--json")[0]["styled_battles"] == 0
    assert len(audition("leaderboard", "--style-control", "--csv").splitlines()) == 3
    assert run(["leaderboard"]) == 0
    assert "no voter" in capsys.readouterr().err


def test_the_operator_battles_and_votes_without_a_gateway(audition, home):
    home.mkdir()
    (registry := Registry(Database.of(Home.locate()))).database.migrate()
    with ExitStack() as services:
        for name in "xy":
            ticket = registry.submissions.register(Submission(model_repo=f"o/{name}"), actor="me")
            service = ScriptedService(ticket.submission_id, lambda _: "\x1b[2JHello.")
            registry.submissions.succeed(
                ticket, services.enter_context(service.serving()), actor="me"
            )
        shown = audition("battle", "Hi")
        another = audition("battle", "Hi", "--user", "guest", "--json")
    assert ("A: \\x1b[2JHello." in shown, "_v1" in shown) == (True, False)
    (battle_id,) = re.findall(r"audition vote (\w+)", shown)
    assert "o-x_v1" in audition("vote", battle_id, "B")
    assert audition("vote", another["battle_id"], "tie", "--json")["winner"] == "tie"
    assert audition("votes", "forget", "guest", "--json")["votes"] == 1


def test_a_bad_file_is_refused(audition, tmp_path):
    refusal = audition("votes", "import", tmp_path, "--json", status=2)
    assert refusal["error"]["code"] == "file_unreadable"


def test_votes_are_exported_without_a_stack(audition, home, tmp_path):
    file = tmp_path / "pairs.jsonl"
    assert audition("votes", "export", file, "--json", status=2)["error"]["code"] == "no_votes"
    home.mkdir()
    (registry := Registry(Database.of(Home.locate()))).database.migrate()
    sides = {"model_a": "x", "model_b": "y", "reply_a": "No.", "reply_b": "Yes."}
    battle = registry.battles.open(key_id="k", user_id="u", request=ChatRequest(), **sides)
    registry.battles.vote(battle.battle_id, "b", key_id="k")
    assert audition("votes", "export", file, "--json")["pairs"] == 1
    assert json.loads(file.read_text())["chosen"] == "Yes."

    file.write_text("earlier")
    assert audition("votes", "export", file, "--json", status=2)["error"]["code"] == "output_exists"
    assert file.read_text() == "earlier"
    audition("votes", "export", file, "--replace")
    assert json.loads(file.read_text())["chosen"] == "Yes."


def test_head_to_head_history_and_timeline_as_text(audition, home, tmp_path):
    assert audition("head-to-head", "--json") == []
    refusal = audition("head-to-head", "x", "--json", status=2)
    assert (refusal["error"]["code"], home.exists()) == ("submission_not_found", False)
    audition("votes", "import", write_votes(tmp_path / "votes.csv", ("o-a_v1", "y", 30, 10)))
    registry = Registry(Database.of(Home.locate()))
    ticket = registry.submissions.register(Submission(model_repo="o/a"), actor="me")
    for stage in ("convert", "download"):
        registry.journal.begin_stage(ticket, stage, 1)
    _, row, _ = audition("head-to-head", "y", "o-a_v1").splitlines()
    assert row.split() == ["y", "o-a_v1", "10", "30", "0", "25.0%", "25.0%"]
    assert audition("rating-history", "o-a").splitlines()[1].split()[2:4] == ["40", "1095"]
    for command in ("timeline", "show"):
        assert re.search(
            r"( *)Deploy .*\n\1  convert .*\n\1    download ", audition(command, "o-a")
        )
