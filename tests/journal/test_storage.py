"""The database: where it may be, what an earlier release stored, and how it may fail."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest
import sqlalchemy

from palette.journal import Journal
from palette.journal.report import report
from tests.helpers import ROOT, cli, tool, wait_until
from tests.journal.helpers import ask, new_palette, teach


def test_expired_rows_are_deleted(load, where):
    with Journal(palette := load(), where):
        teach(palette, "thumbnail", "resize")
    with Journal(palette, where, keep_days=1e-9):
        assert ask(palette, "thumbnail") == []


def test_the_file_is_private_and_holds_no_arguments_or_results(runtime, load, agent, tmp_path):
    runtime.register(tool("echo", handler=lambda call: "the result"))
    with Journal(palette := load(), path := tmp_path / "db"):
        palette.search(agent, "echo something")
        agent.execute_sync("echo", {"key": "the argument"})
    content = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600 and b"echo something" in content
    assert b"the argument" not in content and b"the result" not in content


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "not a journal"),
        ("CREATE TABLE orders (id)", "not a journal"),
        ("CREATE TABLE palette_journal AS SELECT 99 AS version", "version 99.*Upgrade"),
    ],
)
def test_another_file_is_refused_and_left_alone(load, tmp_path, script, cause):
    (path := tmp_path / "db").write_text("" if script else "my notes\n" * 50)
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(ValueError, match=cause):
        Journal(load(), path)
    assert (path.read_bytes(), path.stat().st_mode) == before and [*tmp_path.iterdir()] == [path]


@pytest.mark.slow
def test_a_locked_database_is_logged_once_and_loses_nothing(load, tmp_path, caplog):
    palette, path = load(), tmp_path / "db"
    with Journal(palette, path), closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        teach(palette, "thumbnail", "resize")
        wait_until(lambda: caplog.messages)
        assert ask(palette, "thumbnail") == ["resize"]
    assert len(caplog.messages) == 1 and report(path)["searches"] == 3


@pytest.mark.external
def test_an_unreachable_database_fails_no_search_and_shows_no_password(load, postgres, caplog):
    where, palette = postgres.new_database(), load()
    postgres.control("stop")
    with Journal(palette, where):
        teach(palette, "thumbnail", "resize")
        time.sleep(2.5)  # for it to try again
        failed = cli("report", where)
        postgres.control("start")
    assert len(caplog.messages) == 1 and "hunter2" not in caplog.text + failed.stderr
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert report(where)["searches"] == 2


def restore(version, where):
    kind = "postgres" if "://" in where else "sqlite"
    script = (ROOT / "tests" / "stored" / str(version) / f"journal-{kind}.sql").read_text()
    if kind == "postgres":
        with psycopg.connect(where) as connection:
            connection.execute(script)
    else:
        Path(where).parent.mkdir()
        with closing(sqlite3.connect(where)) as connection:
            connection.executescript(script)


def test_a_journal_of_release_0_4_teaches_the_agents_that_it_taught(runtime, load, where):
    restore(4, where)
    before, globex = report(where), runtime.agents.create("globex")
    viewers = runtime.agents.create("viewers", globex)
    with Journal(palette := load(), where, keep_days=10**6) as journal:
        assert report(where) == before
        assert ask(palette, "thumbnail") == ["resize"]
        assert ask(palette, "terminal", tenant="acme") == ["bash"]
        assert ask(palette, "letter", globex) == ["send_mail"]
        assert ask(palette, "slack", viewers) == ["post_message"]
        with pytest.raises(ValueError, match="pass its id"):  # a root made one of the searches
            journal.forget(globex)
        journal.forget("globex")
        assert ask(palette, "letter", globex) == ask(palette, "slack", viewers) == []


def test_a_journal_of_release_0_3_opens_with_its_rows_and_lessons(load, where):
    restore(3, where)
    before = report(where)
    with Journal(palette := load(), where, keep_days=10**6):
        pass
    assert report(where) == before and before["searches"] == 6
    with Journal(palette, where, keep_days=10**6) as journal:
        assert ask(palette, "thumbnail") == ["resize"] and ask(palette, "terminal") == []
        assert ask(palette, "terminal", tenant="acme") == ["bash"]
        teach(palette, "thumbnail", "bash")
        assert journal.forget("acme") and ask(palette, "terminal", tenant="acme") == []


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("host=db dbname=shop password=hunter2", "libpq"),
        ("sqlite:///:memory:", "in memory"),
        ("sqlite://", "in memory"),
        ("mysql://me:hunter2@db/shop", "not supported"),
    ],
)
def test_a_place_that_cannot_hold_a_journal_is_refused(load, tmp_path, monkeypatch, where, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause) as refusal:
        Journal(load(), where)
    assert "hunter2" not in str(refusal.value) and not [*tmp_path.iterdir()]


def test_a_damaged_journal_stops_no_search(load, tmp_path, caplog):
    Journal(palette := load(), path := tmp_path / "db").close()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with Journal(palette, path):
        teach(palette, "thumbnail", "resize")
        assert ask(palette, "thumbnail") == ["resize"]
    assert "malformed" in caplog.text


def test_a_read_only_journal_still_teaches(load, tmp_path, monkeypatch):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "thumbnail", "resize")
    connect = sqlite3.connect  # a file's mode does not stop root
    monkeypatch.setattr(
        sqlite3, "connect", lambda at, *more, **o: connect(at.replace("=rw", "=ro"), *more, **o)
    )
    with Journal(palette, tmp_path / "db"):
        assert ask(palette, "thumbnail") == ["resize"]


@pytest.mark.external
def test_workers_record_and_learn_through_pgbouncer(pgbouncer, caplog):
    one, two = new_palette(), new_palette()
    with Journal(one, pgbouncer) as first, Journal(two, pgbouncer) as second:
        for _ in range(8):  # psycopg would prepare a statement at its fifth use
            teach(one, "thumbnail", "resize")
            first.forget("nobody")
            second.forget("nobody")
        assert ask(two, "thumbnail") == ["resize"]
    assert report(pgbouncer)["queries"] == 8 and not caplog.messages


@pytest.mark.external
@pytest.mark.parametrize(("driver", "query"), [("asyncpg", "?ssl=disable"), ("psycopg2", "")])
def test_the_applications_sqlalchemy_url_is_accepted(load, postgres, driver, query):
    where = postgres.new_database()
    own = sqlalchemy.make_url(where.replace("postgresql", f"postgresql+{driver}") + query)
    with Journal(palette := load(), own):
        teach(palette, "thumbnail", "resize")
    assert report(where)["queries"] == 1


@pytest.mark.external
@pytest.mark.parametrize(("encoding", "queries"), [("LATIN1", 3), ("SQL_ASCII", 4)])
def test_a_rejected_row_is_dropped_and_the_others_are_written(
    runtime, load, postgres, encoding, queries
):
    where, long_name = postgres.new_database(encoding), random.Random(0).randbytes(4000).hex()
    with Journal(palette := load(), where):
        teach(palette, "thumbnail", "resize")
        teach(palette, "縮小", "resize")
        runtime.register(tool("own"), scope=(owner := runtime.agents.create(long_name)))
        teach(palette, "terminal", "bash", owner)
        teach(palette, "terminal", "bash", tenant="acme")
    assert report(where)["queries"] == queries


@pytest.mark.external
def test_a_silent_connection_is_given_up_and_nothing_is_lost(load, postgres):
    where, palette = postgres.new_database(), load()
    with Journal(palette, where) as journal, psycopg.connect(where, autocommit=True) as other:
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        [(pid,)] = other.execute(f"{others} AND pid <> pg_backend_pid()")
        os.kill(pid, signal.SIGSTOP)
        try:
            teach(palette, "thumbnail", "resize")
            with suppress(OSError):
                journal.forget("nobody")
            journal.forget("nobody")
            assert report(where)["queries"] == 1
        finally:
            os.kill(pid, signal.SIGCONT)


def test_a_batch_whose_commit_only_seemed_to_fail_is_not_written_twice(load, agent, tmp_path):
    def fail_once(connection):
        if connection.connection.dbapi_connection.total_changes > 100 and not failures:
            failures.append(connection.connection.dbapi_connection.commit())
            raise OSError("The answer was lost.")

    failures = []
    with Journal(palette := load(), tmp_path / "db") as journal:
        sqlalchemy.event.listen(sqlalchemy.Engine, "commit", fail_once)
        for number in range(300):
            palette.search(agent, f"thumbnail {number}")
        with suppress(OSError):
            journal.forget("nobody")
        sqlalchemy.event.remove(sqlalchemy.Engine, "commit", fail_once)
    assert failures and report(tmp_path / "db")["searches"] == 300
