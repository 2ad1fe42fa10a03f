"""The ready store lets an approval run once, whichever processes get it."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from palette import Ask
from palette.approvals import SpentApprovals
from palette.journal import Journal
from tests.helpers import ROOT, runtime_with, tool

WORKER = """
import json, sys
from palette import Ask, Pending
from palette.approvals import SpentApprovals
from tests.helpers import runtime_with, tool
pay = tool("pay", handler=lambda call: print(call.id, flush=True))
runtime = runtime_with(pay, spend_approval=SpentApprovals(sys.argv[1]))
runtime.guard(lambda call: Ask("Pay it?"))
print("ready", flush=True)
for line in sys.stdin:
    result = runtime.execute_sync("pay", approved=Pending.model_validate_json(line))
    assert not result.is_error or "used already" in result.text, result.text
"""


def shop(paid, where):
    runtime = runtime_with(tool("pay", handler=paid.append), spend_approval=SpentApprovals(where))
    runtime.guard(lambda call: Ask("Pay it?"))
    return runtime


@pytest.mark.slow
def test_two_processes_that_get_the_same_approvals_pay_each_once(where):
    runtime = shop([], where)
    requests = [runtime.execute_sync("pay").pending for _ in range(20)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, where], **options) for _ in "12"]
    assert [each.stdout.readline() for each in workers] == ["ready\n"] * 2
    for worker in workers:
        print(*(each.model_dump_json() for each in requests), sep="\n", file=worker.stdin)
        worker.stdin.flush()
    paid = [id for worker in workers for id in worker.communicate()[0].split()]
    assert [worker.returncode for worker in workers] == [0, 0]
    assert sorted(paid) == sorted(each.id for each in requests)


@pytest.mark.external
async def test_an_approval_outlasts_a_database_that_is_away(postgres, caplog):
    where = postgres.new_database()
    postgres.control("stop")
    try:
        runtime = shop(paid := [], where)
        pending = (await runtime.execute("pay")).pending
        assert "could not be recorded" in (await runtime.execute("pay", approved=pending)).text
    finally:
        postgres.control("start")
    assert not (await runtime.execute("pay", approved=pending)).is_error
    assert len(paid) == 1
    assert "hunter2" not in caplog.text


@pytest.mark.external
async def test_it_works_behind_pgbouncer(pgbouncer):
    store = SpentApprovals(pgbouncer.replace("postgresql:", "postgresql+asyncpg:"))
    assert [await store(key) for key in "aba"] == [True, True, False]


async def test_it_shares_a_file_with_the_application_or_a_journal(tmp_path, load):
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE chats (chat)")
    assert await SpentApprovals(f"sqlite:///{tmp_path}/app.db")("key")
    store = SpentApprovals(tmp_path / "palette.db")
    with Journal(load(), tmp_path / "palette.db"):
        assert [await store("key"), await store("key")] == [True, False]


async def test_a_file_that_is_deleted_is_not_begun_anew(tmp_path):
    store = SpentApprovals(tmp_path / "spent.db")
    (tmp_path / "spent.db").unlink()
    with pytest.raises(OSError, match=r"spent\.db"):
        await store("key")


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Notes. " * 100)
    with pytest.raises(ValueError, match="Give another path"):
        SpentApprovals(path)
    assert path.read_text() == "Notes. " * 100
