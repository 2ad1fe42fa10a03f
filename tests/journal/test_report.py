"""`palette report`, and `palette eval` on a journal."""

import json

import pytest

from palette import Ask
from palette.journal import Journal
from palette.journal.report import report
from tests.helpers import cli
from tests.journal.helpers import ask, teach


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


@pytest.mark.slow
def test_eval_replays_a_journal_against_todays_descriptions(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "thumbnail", "resize")
    for text, code in (("Scale an image.", 1), ("Make a thumbnail.", 0)):
        listed = {"name": "resize", "description": text, "inputSchema": {"type": "object"}}
        (tmp_path / "tools.json").write_text(json.dumps({"tools": [listed]}))
        run = cli("eval", "db", "--tools", "tools.json", "--fail-under", 90, cwd=tmp_path)
        assert run.returncode == code and ("miss: thumbnail" in run.stdout) == bool(code)


def test_a_load_by_name_is_recorded_and_is_no_failure(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        palette.search(agent, names=["bash", "resize"])
    summary = report(tmp_path / "db")
    assert (summary["searches"], summary["queries"], summary["led_nowhere"]) == (1, 0, [])
    assert summary["share_led_to_call"] is None


def test_a_call_that_waits_for_approval_counts_but_teaches_nothing(runtime, load, agent, tmp_path):
    runtime.guard(lambda call: Ask("Sure?"))
    with Journal(palette := load(), tmp_path / "db"):
        palette.search(agent, "scale thumbnail")
        assert agent.execute_sync("resize", {}).pending
    with Journal(palette, tmp_path / "db"):
        assert ask(palette, "thumbnail") == []
    assert report(tmp_path / "db")["share_led_to_call"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "first_line"),
    [
        ([], "50% of 2 searches by query led to a call."),
        (["--tenant", "acme", "--since", "1h"], "100% of 1 searches"),
        (["--since", "2999-01-01"], "No search is recorded"),
        (["--since", "lately"], "error: --since cannot read 'lately'"),
    ],
)
def test_the_report_starts_with_the_success_rate_and_filters_by_tenant_and_time(
    load, tmp_path, options, first_line
):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "scale image", "resize", tenant="acme")
        teach(palette, "thumbnail", "resize", tenant="globex")
    run = cli("report", tmp_path / "db", *options)
    assert (run.stdout + run.stderr).startswith(first_line)
    assert ("thumbnail" in run.stdout) == (not options)
