from contextlib import closing
from datetime import timedelta

from audition.base.errors import RefusedError
from audition.base.hashing import secret_digest
from audition.registry import Database, Registry
from tests.arena.test_battles import at_once
from tests.registry.test_upgrade import THEN, write_at


def test_the_limit_holds_when_guests_come_at_once(registry):
    invite = registry.invites.create("Club", 3, timedelta(days=1))

    def come(_):
        try:
            return registry.invites.admit(invite.invite_id)[0].name
        except RefusedError as error:
            return error.code

    names = [f"Club, guest {n}" for n in (1, 2, 3)]
    assert sorted(at_once(come, range(8))) == names + ["invite_full"] * 5


def test_revision_0011_keeps_its_keys_and_sessions(database_url):
    key = {"key_id": "k", "name": "ann", "role": "voter", "created_at": THEN}
    session = {"key_id": "k", "expires_at": THEN.replace(year=9000)}
    rows = [
        ("api_keys", key | {"digest": secret_digest("the key")}),
        ("sessions", session | {"digest": secret_digest("the cookie")}),
    ]
    with closing(Database(database_url)) as database:
        write_at(database, "0011", rows)
        database.migrate()
        keys = Registry(database).keys
        assert keys.list() == [keys.identify("the key")] == [keys.of_session("the cookie")]
