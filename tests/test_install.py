"""The package as others install it, used from a folder whose own modules have our names."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from audition.base.home import OWNER_VARIABLE
from audition.base.processes import marked
from tests.support.models import save, tiny
from tests.support.stack import run_cli

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.install


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """The working tree, as a repository of its own."""
    clone = tmp_path / "clone"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        run("git", *command, cwd=clone)
    return clone


def wheel(clone):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=clone)
    (built,) = (clone / "dist").glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"audition"}
    return built


def install(package, environment):
    """Into a new environment that borrows this one's dependencies, but not its editable install."""
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(environment / "bin/python", "-m", "pip", "install", *offline, package, cwd=environment)
    return packages


def files(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package): path.read_bytes() for path in found}


def test_a_wheel_and_a_git_url_install_the_same_files_and_they_deploy(clone, tmp_path):
    environment, home, project = tmp_path / "venv", tmp_path / "home", tmp_path / "project"
    from_git = install(f"git+{clone.as_uri()}", tmp_path / "other")
    packages = install(wheel(clone), environment)
    assert files(packages / "audition") == files(from_git / "audition")
    assert files(clone / "audition").items() <= files(packages / "audition").items()
    shutil.rmtree(clone)
    where = run(
        environment / "bin/python",
        "-c",
        "import audition.flows as f; print(f.__file__)",
        cwd=tmp_path,
    )
    assert where.startswith(str(packages))

    save(tiny(), project / "model")
    for name in ("flows/__init__.py", "flows/deploy.py", "tasks.py", "blocks.py", "prefect.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("raise SystemExit('the user\\'s module was imported')")
    options = {"home": home, "program": environment / "bin/audition", "cwd": project}
    try:
        done = run_cli(
            "deploy", "model", "--set", "best_of=2", "--no-follow-ups", "--json", **options
        )
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["status"] == "deployed"
        reply = json.loads(run_cli("chat", "model_v1", "Hello", "--json", **options).stdout)
        assert len(reply["candidates"]) == 2
    finally:
        run_cli("down", **options)
    assert marked(OWNER_VARIABLE, str(home)) == []
