import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from palette import ToolError
from palette.journal import Journal
from palette.journal.report import report
from palette.search.semantic import SemanticRanker
from tests.helpers import cli, found, python, tool, wait_until

WORKER = """
import sys
from palette import Palette
from palette.journal import Journal
from tests.helpers import runtime_with, tool

runtime = runtime_with(tool("resize"))
with Palette(runtime) as palette, Journal(palette, sys.argv[1]) as journal:
    if sys.argv[2] == "forget":
        journal.forget("acme")
    else:
        palette.search(agent := runtime.agents.create("agent"), sys.argv[2], ["resize"])
        agent.execute_sync("resize", {})
"""


def teach(palette, query, name, parent=None, **agent):
    with palette.runtime.agents.create("teacher", parent, **agent) as teacher:
        palette.search(teacher, query)
        palette.search(teacher, names=[name])
        assert not teacher.execute_sync(name, {}).is_error


def ask(palette, query, parent=None, **agent):
    with palette.runtime.agents.create("asker", parent, **agent) as asker:
        return found(palette.search(asker, query, unlock=False))


def tenant(runtime, id):
    runtime.register(tool(f"{id}_payroll"), scope=(owner := runtime.agents.create(id)))
    return owner


class Nothing:
    def update(self, added, removed): ...

    def rank(self, query, allowed):
        return ["bash"]


def by_length(texts):
    return [[1, len(text)] for text in texts]


@pytest.mark.parametrize("ranker", [lambda: "lexical", Nothing, lambda: SemanticRanker(by_length)])
def test_every_ranker_learns_live_and_after_a_restart(load, where, ranker):
    palette = load(ranker=ranker())
    before = ask(palette, "make a thumbnail")
    with Journal(palette, where):
        teach(palette, "make a thumbnail", "resize")
        assert ask(palette, "making thumbnails")[0] == "resize"
    assert ask(palette, "make a thumbnail") == before
    with Journal(palette, where):
        assert ask(palette, "make a thumbnail")[0] == "resize"
    with Journal(palette, where, learn=False):
        assert ask(palette, "make a thumbnail") == before


def test_a_guess_leaves_the_best_match_first_however_often_it_was_made(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for _ in range(50):
            teach(palette, "email a small thumbnail", "resize")
        assert ask(palette, "deliver email") == ["send_mail", "resize"]


def test_a_query_follows_what_it_has_led_to_lately(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for name in ["resize"] * 50 + ["bash"] * 3:
            teach(palette, "thumbnail", name)
        assert ask(palette, "thumbnail")[0] == "bash"


def test_credit_goes_to_the_finding_query_and_the_fruitless_ones_before(
    runtime, load, agent, where
):
    def fail(call):
        raise ToolError("no")

    runtime.register(tool("broken", "Always fails.", fail))
    with Journal(palette := load(), where):
        palette.search(agent, "peek", unlock=False)
        for query in ("thumbnail", "scale image", "always fails"):
            palette.search(agent, query)
        for name in ("resize", "broken", "read"):
            agent.execute_sync(name, {})
        assert ask(palette, "thumbnail") == ["resize"] and ask(palette, "peek") == []
        asker = runtime.agents.create("other")
        result = palette.search(asker, "always fails")
        assert found(result) == ["broken"] and not result.already_loaded


def test_named_tools_stay_first_and_restrictions_hold(runtime, load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "like send_mail zebra", "resize")
        assert ask(palette, "like send_mail zebra")[:2] == ["send_mail", "resize"]
        runtime.restrict(agent, deny=["resize"])
        text = palette.search(agent, "like send_mail").text
        assert "resize" not in text and "zebra" not in text


def test_a_tenant_teaches_only_its_own_and_can_be_forgotten(runtime, load, where):
    palette, acme, other = load(), tenant(runtime, "acme"), tenant(runtime, "other")
    with Journal(palette, where):
        teach(palette, "thumbnail", "resize", acme)
        teach(palette, "terminal", "bash", other)
    with Journal(palette, where) as journal:
        assert [ask(palette, "thumbnail", each) for each in (acme, other, None)] == [
            ["resize"],
            [],
            [],
        ]
        journal.forget(acme)
        assert ask(palette, "thumbnail", acme) == [] and ask(palette, "terminal", other) == ["bash"]
    assert [each["query"] for each in report(where)["led_nowhere"]] == ["terminal"]


def test_a_function_may_name_the_tenant_and_one_that_raises_teaches_nobody(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db", tenant=lambda agent: agent.context["org"]):
        teach(palette, "thumbnail", "resize", context={"org": 1})
        teach(palette, "thumbnail", "bash", context={})
        answers = [ask(palette, "thumbnail", context=c) for c in ({"org": 1}, {"org": 2}, {})]
        assert answers == [["resize"], [], []]


@pytest.mark.slow
def test_workers_share_what_they_learn_and_what_they_forget(runtime, load, where):
    palette, acme = load(), tenant(runtime, "acme")
    with Journal(palette, where):
        teach(palette, "terminal", "bash", acme)
        assert python("-c", WORKER, where, "thumbnail").stderr == ""
        wait_until(lambda: ask(palette, "thumbnail") == ["resize"])
        assert python("-c", WORKER, where, "forget").stderr == ""
        wait_until(lambda: ask(palette, "terminal", acme) == [])


def test_old_rows_go(load, where):
    with Journal(palette := load(), where):
        teach(palette, "thumbnail", "resize")
    with Journal(palette, where, keep_days=1e-9):
        assert ask(palette, "thumbnail") == []


def test_the_report_names_what_failed_and_what_nobody_needs(load, where):
    query = "'); DROP TABLE palette_calls; -- \0 \x1b[2J [bold]zebra"
    with Journal(palette := load(), where):
        for _ in range(3):
            teach(palette, "scale image", "resize")
        teach(palette, query, "send_mail")
        palette.search(palette.runtime.agents.create("idle"), "shell")
    summary = report(where)
    assert summary["for_baseline"] == [{"tool": "resize", "conversations": 3}]
    assert summary["never_called"] == [{"tool": "bash", "loaded": 1}]
    assert summary["never_found"] == ["book_room", "post_message", "read"]
    assert [each["then_called"] for each in summary["led_nowhere"]] == ["send_mail", None]
    assert summary["searches"] == 9 and summary["bytes_spent"] > 0
    assert "bytes_saved" not in summary
    assert report(where, {"resize", "new_tool"})["never_found"] == ["new_tool"]
    shown = cli("report", where).stdout
    assert "[bold]zebra" in shown and "\x1b" not in shown and "never found" in shown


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
        (None, "no journal"),
        ("CREATE TABLE orders (id)", "no journal"),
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
def test_a_server_that_is_away_fails_nothing_and_shows_no_password(load, postgres, caplog):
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


def test_a_journal_of_version_1_opens(load, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "db")) as connection:
        connection.executescript((Path(__file__).parent / "version-1.sql").read_text())
    with Journal(palette := load(), path, keep_days=10**6):
        assert ask(palette, "thumbnail") == ["resize"]


@pytest.mark.slow
def test_eval_replays_a_journal_against_todays_descriptions(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "thumbnail", "resize")
    for text, code in (("Scale an image.", 1), ("Make a thumbnail.", 0)):
        listed = {"name": "resize", "description": text, "inputSchema": {"type": "object"}}
        (tmp_path / "tools.json").write_text(json.dumps({"tools": [listed]}))
        run = cli("eval", "db", "--tools", "tools.json", "--fail-under", 90, cwd=tmp_path)
        assert run.returncode == code and ("miss: thumbnail" in run.stdout) == bool(code)


def test_a_conversation_under_way_does_not_bring_back_what_was_forgotten(runtime, load, tmp_path):
    palette, acme = load(), tenant(runtime, "acme")
    with Journal(palette, tmp_path / "db") as journal:
        palette.search(user := runtime.agents.create("user", acme), "merger")
        journal.forget("acme")
        palette.search(user, "scale image")
        user.execute_sync("resize", {})
    assert b"merger" not in (tmp_path / "db").read_bytes()


def test_two_searches_before_two_calls_each_learn_their_own_tool(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for query in ("deliver email", "scale image"):
            palette.search(agent, query)
        for name in ("resize", "send_mail"):
            agent.execute_sync(name, {})
        assert ask(palette, "deliver email") == ["send_mail"]
