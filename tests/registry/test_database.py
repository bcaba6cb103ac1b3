from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from audition.base.errors import PlatformError, RefusedError, TransientError
from audition.registry import Database
from audition.registry.database import REVISION
from tests.support.servers import free_port


def test_a_registry_must_be_migrated_before_a_flow_uses_it_and_many_may_try(database_url):
    def migrate(_):
        with closing(Database(database_url)) as database:
            database.migrate()
            return database.revision()

    with closing(Database(database_url)) as database:
        with pytest.raises(PlatformError, match=r"registry_outdated.*audition setup"):
            database.require_current()
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(migrate, range(3))) == [REVISION] * 3
        database.require_current()


def test_text_that_a_database_would_refuse_is_spelt_out(registry, register):
    submission_id = register().submission_id
    registry.journal.log(submission_id, "INFO", None, "a\0b \ud800 é")
    assert registry.journal.entries(submission_id)[-1].message == r"a\x00b \ud800 é"
    with pytest.raises(RefusedError, match="submission_not_found"):
        registry.records.get("a\0b")


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg"])
def test_a_server_that_is_down_is_named_without_its_password(scheme):
    database = Database(f"{scheme}://me:hunter2@127.0.0.1:{free_port('127.0.0.1')}/audition")
    with pytest.raises(TransientError, match=r"registry_unavailable.*127\.0\.0\.1") as raised:
        database.revision()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/audition", "hunter2"])
def test_another_kind_of_database_is_refused(url):
    with pytest.raises(RefusedError, match="postgresql://USER") as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)


def test_json_gives_back_any_text_as_it_was(registry, register):
    notes = ["Zoë", "a\0b", "half of a pair: \ud83d"]
    registry.artifacts.reference(register(), {}, notes=notes)
    assert registry.records.find()[0].notes == notes
