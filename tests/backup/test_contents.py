"""What a backup holds, and where a restore puts it."""

import os
import resource
import shutil
import stat
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from audition import AuditionError, Client
from audition.base.errors import RefusedError, TransientError
from audition.operations import backups
from audition.prompting.chat import ChatRequest
from audition.records import Status
from audition.registry import Database, Registry
from audition.registry.tables import artifacts, metadata
from audition.storage.folder import folder_of
from audition.storage.manifest import verify
from audition.training.spec import TrainingSpec
from tests.backup.conftest import Original
from tests.support.finetunes import NAME, unrunnable_spec


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def rows_of(database):
    moved = ("submissions", "artifacts")
    tables = (table for table in metadata.sorted_tables if table.name not in moved)
    return {table.name: sorted(map(repr, database.rows(table.select()))) for table in tables}


@pytest.fixture(params=["sqlite", pytest.param("pgbouncer", marks=pytest.mark.services)])
def on_either_database(request, original, monkeypatch):
    if request.param == "sqlite":
        yield original
        return
    url = request.getfixturevalue("pgbouncer").new_database()
    monkeypatch.setenv("AUDITION_DATABASE_URL", url)
    with closing(Database(url)) as database:
        database.migrate()
        yield Original(original.home, Registry(database))


def test_every_row_and_stored_file_is_there_with_the_original_gone(
    on_either_database, file, copy, monkeypatch
):
    original = on_either_database
    registry, records = original.registry, [original.deploy(f"o/{name}") for name in "ab"]
    key, request = original.client.create_key("ann"), ChatRequest(memory="nul \0 and é")
    sides = {"model_a": "o-a_v1", "model_b": "o-b_v1", "reply_a": "A", "reply_b": "B"}
    battle = registry.battles.open(key_id=key.key_id, user_id="u", request=request, **sides)
    registry.battles.vote(battle.battle_id, "a", key_id=key.key_id)
    registry.invites.admit(original.client.create_invite("Club").invite_id)
    rows = rows_of(registry.database)
    assert len(rows["invites"]) == 1

    written = original.client.backup(file)
    assert (written.bytes, stat.S_IMODE(file.stat().st_mode)) == (file.stat().st_size, 0o600)
    shutil.rmtree(original.home)
    monkeypatch.delenv("AUDITION_DATABASE_URL", raising=False)
    assert Client(home=copy).restore(file) == written

    assert rows_of(Database.in_file(copy / "registry.db")) == rows
    assert stat.S_IMODE(copy.stat().st_mode) == 0o700
    for before in records:
        after = Client(home=copy).show(before.submission_id)
        uri = before.artifact_uri.replace(original.home.as_uri(), copy.as_uri())
        assert after == before.model_copy(update={"endpoint": None, "artifact_uri": uri})
        verify(folder_of(uri))


def test_tar_lists_all_of_the_home_but_what_is_passing_or_names_processes(original, file):
    build = folder_of(original.deploy("o/a").artifact_uri).relative_to(original.home)
    kept = ["chats.jsonl", "artifacts/finetunes/models/m/x", "artifacts/finetunes/runs/r/x"]
    passing = ["stack/x.json", "services/s/process.json", "scratch/x", "cores.lock", "prefect/ui/x"]
    passing += [f"artifacts/{'f' * 32}/{'0' * 16}/x", "artifacts/finetunes/runs/r/data/x"]
    passing += ["node-cache/x/files/x"]
    for name in kept + passing:
        original.write(name)
    (original.home / "circle").symlink_to(original.home)
    os.mkfifo(original.home / "pipe")
    original.client.backup(original.home / "yesterday.backup")
    original.client.backup(file)
    listing = subprocess.run(["tar", "-tf", file], capture_output=True, text=True, check=True)
    stored = [f"{build}/model.safetensors", f"{build}/manifest.json"]
    expected = ["audition-backup.json", "registry.db", *kept, *stored]
    assert sorted(listing.stdout.splitlines()) == sorted(expected)


def test_a_fine_tune_moves_with_what_names_it_and_an_earlier_store_is_brought_in(
    original, file, copy, tmp_path
):
    tuned = original.write("artifacts/finetunes/models/tuned/weights").parent
    spec = unrunnable_spec(original.home / "artifacts")
    original.write(f"artifacts/finetunes/runs/{NAME}/spec.json", spec.model_dump_json())
    original.deploy(str(tuned))
    key = original.registry.artifacts.recipe("tuned_v1", "model").key
    original.deploy(beside := f"{original.home}2/other", store=tmp_path / "earlier store")
    notes = " ".join(original.client.backup(file).notes)
    assert (beside in notes, "earlier store" in notes, "tuned" in notes) == (True, True, False)

    Client(home=copy).restore(file)
    registry, there = Registry(Database.in_file(copy / "registry.db")), copy / "artifacts/finetunes"
    recipe = registry.artifacts.recipe("tuned_v1", "model")
    assert registry.submissions.submitted("tuned_v1").model_repo == str(there / "models/tuned")
    assert (recipe.files[0].location, recipe.key) == (str(there / "models/tuned"), key)
    moved = TrainingSpec.model_validate_json((there / f"runs/{NAME}/spec.json").read_bytes())
    assert (folder_of(moved.work_uri), moved.key) == (there / "runs" / NAME, spec.key)
    other = registry.records.get("other_v1")
    assert other.model_repo == beside
    assert folder_of(other.artifact_uri).is_relative_to(copy)
    verify(folder_of(other.artifact_uri))
    assert registry.artifacts.builds("other_v1")[0].store["root"] == (copy / "artifacts").as_uri()
    assert registry.facts.label() != original.registry.facts.label()


@pytest.mark.parametrize(
    ("step", "status"),
    [("copy_registry", Status.TEARING_DOWN), ("refuse_without_room", "deployed")],
)
def test_a_teardown_meanwhile_leaves_no_record_without_its_files(
    original, file, copy, monkeypatch, step, status
):
    record, real = original.deploy("o/a"), getattr(backups, step)

    def then_tear_down(*arguments):
        monkeypatch.setattr(backups, step, real)
        result = real(*arguments)
        original.registry.submissions.move("o-a_v1", Status.TEARING_DOWN, actor="me", reason="")
        original.registry.artifacts.release("o-a_v1")
        shutil.rmtree(folder_of(record.artifact_uri))
        return result

    monkeypatch.setattr(backups, step, then_tear_down)
    assert original.client.backup(file).notes == []
    Client(home=copy).restore(file)
    restored = Client(home=copy).show("o-a_v1")
    assert (restored.status, bool(restored.artifact_uri)) == (status, status == "deployed")
    if restored.artifact_uri:
        verify(folder_of(restored.artifact_uri))


def test_a_backup_that_lacks_a_model_names_it_and_replaces_no_other(original, file):
    record = original.deploy("o/a")
    assert original.client.backup(file).missing == []
    whole = file.read_bytes()
    (folder_of(record.artifact_uri) / "model.safetensors").unlink()
    with pytest.raises(AuditionError, match=f"files of {record.submission_id} are missing"):
        original.client.backup(file, overwrite=True)
    assert file.read_bytes() == whole
    assert original.client.backup(file.with_name("new")).missing == [record.submission_id]


def test_more_files_are_taken_than_a_process_may_usually_open(original, file, copy):
    names = {f"artifacts/finetunes/models/m/{number}" for number in range(300)}
    for name in names:
        original.write(name, "")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        original.client.backup(file)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    Client(home=copy).restore(file)
    assert files_in(copy) == {*names, "registry.db"}


def test_a_bucket_is_named_and_taken_over_only_on_request(original, file, copy):
    original.deploy("o/a")
    place = {"uri": "s3://models/team/a/b", "store": {"root": "s3://models/team"}}
    original.registry.database.write(artifacts.update().values(place))
    assert "s3://models/team" in original.client.backup(file).notes[0]
    with pytest.raises(RefusedError, match="bucket_shared"):
        Client(home=copy).restore(file)
    assert not copy.exists()
    Client(home=copy).restore(file, take_over_bucket=True)
    assert Client(home=copy).show("o-a_v1").artifact_uri == place["uri"]


def test_deleted_chats_are_not_in_it(original, file):
    table = metadata.tables["battles"]
    names = dict.fromkeys(("id", "key_id", "user_id", "model_a", "model_b"), "x")
    row = {**names, "created_at": datetime.now(UTC), "replies": [], "request": "my secret" * 5000}
    with original.registry.database.writing() as connection:
        connection.execute(sa.text("PRAGMA secure_delete = OFF"))
        connection.execute(table.insert().values(row))
        connection.execute(table.delete().filter_by(id="x"))
    assert b"my secret" in (original.home / "registry.db").read_bytes()
    original.client.backup(file)
    assert b"my secret" not in file.read_bytes()


def test_a_restored_model_says_how_to_start_it(original, file, copy):
    original.deploy("o/a")
    original.client.backup(file)
    Client(home=copy).restore(file)
    with pytest.raises(TransientError, match="audition up"):
        Client(home=copy).chat("o-a_v1", "Hello")
