"""The commands that need no stack."""

import json
import subprocess
import sys

import pytest
import typer

from audition import Client
from audition.base.processes import bind_loopback
from audition.cli.commands import JOBS, app
from audition.registry import Database, Registry
from audition.submission import Submission
from tests.support.models import save, tiny


@pytest.fixture
def submission_id(home):
    home.mkdir()
    registry = Registry(Database(f"sqlite:///{home}/registry.db"))
    registry.database.migrate()
    submission = Submission(model_repo="/models/[bold]\x1b[2Jname")
    return registry.submissions.register(submission, actor="me").submission_id


@pytest.mark.parametrize(
    "command", [["--help"], ["list"], ["show", "ID"], ["logs", "ID"], ["down"]]
)
def test_reading_commands_import_nothing_slow(command, submission_id):
    arguments = [submission_id if word == "ID" else word for word in command]
    code = f"import sys, audition.cli.main as m; print(m.run({arguments}), *sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    status, *modules = output.splitlines()[-1].split()
    assert status == "0"
    assert not {"prefect", "torch", "transformers", "alembic", "huggingface_hub", "fastapi"} & set(
        modules
    )


def test_help_lists_every_command_under_a_job_with_its_whole_sentence(audition):
    shown = " ".join(audition("--help")[1].split())
    commands = typer.main.get_group(app).commands
    for name, command in commands.items():
        sentence = command.help.partition("\n")[0]
        assert sentence.endswith(".")
        assert f" {name} {sentence}" in shown
    assert [job for job in JOBS if f"{job}:" not in shown] == []


def test_a_new_home_is_empty_and_is_not_created_by_looking(audition, home):
    assert audition("list", "--json")[:2] == audition("--json", "list")[:2] == (0, "[]\n")
    assert audition("down")[0] == 0
    assert not home.exists()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["show", "nothing_v1"], "submission_not_found"),
        (["teardown", "nothing_v1"], "submission_not_found"),
        (["chat", "nothing_v1", "Hello"], "submission_not_found"),
        (["chat", "nothing_v1", "--request", "absent.json"], "file_unreadable"),
        (["deploy", "absent.yaml"], "file_unreadable"),
        (["deploy", "not a repo"], "invalid_repo"),
        (["deploy", "a/b", "--set", "best_of=100"], "invalid_field"),
        (["list", "--status", "gone"], "invalid_field"),
        (["list", "--error", "repo_notfound"], "invalid_field"),
        (["resubmit", "a", "b", "--idempotency-key", "k"], "usage"),
        (["cancel", "a", "--flow", "teardown"], "usage"),
        (["deploy"], "usage"),
        (["depoly", "a/b"], "usage"),
    ],
    ids=str,
)
def test_refused_input_exits_2_with_one_document_and_starts_nothing(
    audition, home, arguments, code
):
    status, out, err = audition(*arguments, "--json")
    assert (status, json.loads(out)["error"]["code"]) == (2, code)
    assert "fix:" in err
    assert "Traceback" not in err
    assert not home.exists()


def test_a_traceback_needs_verbose(audition, monkeypatch):
    monkeypatch.setattr(Client, "list_briefly", lambda *_, **__: 1 // 0)
    quiet, verbose = audition("list"), audition("list", "--verbose")
    assert (quiet[0], "internal_error" in quiet[2], "Traceback" in quiet[2]) == (1, True, False)
    assert "Traceback" in verbose[2]


def test_users_text_is_neither_markup_nor_a_terminal_code(audition, submission_id):
    for command in (["list"], ["show", submission_id]):
        assert "/models/[bold]\\x1b[2Jname" in audition(*command)[1]


def test_check_exits_0_with_the_normalised_submission_or_2_with_the_problems(
    audition, home, tmp_path
):
    folder = save(tiny("gpt2"), tmp_path / "model")
    status, out, _ = audition("check", folder, "--set", "formatter=ChatML", "--json")
    report = json.loads(out)
    assert (status, report["ok"], report["problems"]) == (0, True, [])
    assert report["submission"]["generation_params"]["max_input_tokens"] == 256 - 64
    assert report["submission"]["formatter"]["memory_template"].startswith("<|im_start|>")
    assert "to serve" in audition("check", folder)[1]
    (folder / "model.safetensors").unlink()
    status, out, _ = audition("check", folder, "--json")
    assert (status, [p["code"] for p in json.loads(out)["problems"]]) == (2, ["weights_missing"])
    assert not home.exists()


def test_an_unreachable_prefect_server_fails_before_anything_is_registered(audition, monkeypatch):
    with bind_loopback() as listener:
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{listener.getsockname()[1]}/api")
    status, out, _ = audition("deploy", "a/b", "--json")
    assert (status, json.loads(out)["error"]["code"]) == (1, "prefect_unavailable")
    assert audition("list", "--json")[1] == "[]\n"
