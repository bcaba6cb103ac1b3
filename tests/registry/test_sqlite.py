"""An interrupted transaction leaves the file free, though its traceback is kept."""

import contextlib
import gc
import itertools
import logging
import sqlite3
import sys

import pytest
import sqlalchemy as sa

from audition.registry import Database

# Python cannot promise that `with` runs an exit that is interrupted as it begins. An interrupt in
# logging would keep its lock from the other tests.
SPARED = {contextlib.__file__, logging.__file__}


def interrupted(work, at):
    """Raise Ctrl-C as the work enters its function number `at`, and return what comes out."""
    calls = itertools.count()

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_filename not in SPARED and next(calls) == at:
            raise KeyboardInterrupt

    gc.disable()  # Or other tests' finalizers would be counted, and interrupted.
    sys.setprofile(interrupt)
    try:
        work()
    except BaseException as error:
        return error
    finally:
        sys.setprofile(None)
        gc.enable()
    return None


def is_locked(file):
    with contextlib.closing(sqlite3.connect(file, timeout=0)) as other:
        try:
            other.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("method", "sql"), [(Database.rows, "SELECT * FROM t"), (Database.write, "UPDATE t SET x = 0")]
)
def test_ctrl_c_anywhere_in_a_transaction_leaves_no_lock(tmp_path, method, sql):
    database = Database.in_file(file := tmp_path / "registry.db")
    database.write(sa.text("CREATE TABLE t AS SELECT 1 AS x UNION SELECT 2 UNION SELECT 3"))
    method(database, statement := sa.text(sql))

    kept = []
    for at in range(400):
        kept.append(interrupted(lambda: method(database, statement), at))
        assert not is_locked(file), repr(kept[-1])
    assert isinstance(kept[0], KeyboardInterrupt)
    assert kept[-1] is None, "The transaction has grown past the calls that are tried."
