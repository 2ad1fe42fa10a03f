"""`palette eval --model`, with the real model client and a scripted server."""

import json
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from tests.helpers import cli
from tests.hosts.model_server import HttpError, ModelServer

pytestmark = pytest.mark.slow

KEY = "sk-very-secret-key"
TOOLS = """
from pathlib import Path

def refund(order: int):
    "Pay a customer back."
    Path("ran").touch()

def stock():
    "Count the goods."
    Path("ran").touch()
"""
COMMAND = ["eval", "queries.csv", "--tools", "shop.py", "--model", "openai-chat:gpt-5.4"]
REFUND, STOCK = ("refund", {"order": 7}), ("stock", {})


def with_palette(call):
    name, arguments = call
    return [
        ("tool_search", {"names": [name]}),
        ("tool_call", {"name": name, "arguments": arguments}),
    ]


FIRST_TASK = [REFUND, *with_palette(REFUND), REFUND]


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(TOOLS)
    (tmp_path / "queries.csv").write_text("query,tool\npay back order 7,refund\ncount goods,stock")
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


def report_of(folder, *options):
    run = cli(*COMMAND, "--json", *options, cwd=folder)
    assert run.returncode == 0, run.stderr
    assert "2 tasks in 3 variants take 6 to 30 requests" in run.stderr
    assert KEY not in run.stdout + run.stderr
    return json.loads(run.stdout)


def test_it_compares_the_variants_and_runs_no_tool(server, tmp_path):
    invalid = ("refund", {"order": "seven"})
    server.script = [REFUND, *with_palette(REFUND), invalid, "Sorry."]
    server.script += [STOCK, *with_palette(STOCK), STOCK]
    report = report_of(tmp_path)
    plain, palette, small = report["variants"].values()
    assert [each["right"] for each in (plain, palette, small)] == [2, 2, 1]
    assert [each["requests"] for each in (plain, palette, small)] == [2, 4, 3]
    assert (palette["input_tokens"], palette["cache_read_tokens"]) == (4000, 2400)
    assert palette["dollars"] == pytest.approx(2 * plain["dollars"]) and plain["dollars"] > 0
    assert small["difference"]["low"] < small["difference"]["value"] == -0.5
    assert [task["query"] for task in report["differing"]] == ["pay back order 7"]
    declared = [[tool["function"]["name"] for tool in each["tools"]] for each in server.requests]
    assert declared[:2] == [["refund", "stock"], ["tool_search", "tool_call"]]
    assert not (tmp_path / "ran").exists()


def test_a_list_that_is_too_long_is_that_variants_result(server, tmp_path):
    too_long = HttpError(400, f"Too long for the context of {KEY}. \x1b[2J")
    server.script = [too_long, *FIRST_TASK[1:], too_long, *with_palette(STOCK), STOCK]
    run = cli(*COMMAND, cwd=tmp_path)
    assert "all tools: the provider rejects its requests. 400" in run.stdout
    assert run.stdout.count("100.0%") == 2
    assert KEY not in run.stdout and "\x1b" not in run.stdout


def test_a_rate_limit_is_retried_and_the_spending_limit_stops(server, tmp_path):
    server.script = [*[HttpError(429, "Slow down.")] * 3, *FIRST_TASK]  # the SDK tries three times
    report = report_of(tmp_path, "--max-cost", 0.0045)
    assert (report["tasks"], len(server.requests)) == (1, 7)
    assert "--max-cost" in report["stopped"]


def test_a_bad_key_gives_one_line(server, tmp_path):
    server.script = [HttpError(401, f"Incorrect API key provided: {KEY[:10]}***.")]
    run = cli(*COMMAND, cwd=tmp_path)
    assert run.returncode == 1 and KEY[:10] not in run.stderr
    assert run.stderr.splitlines()[-1].startswith(
        "error: The provider of openai-chat:gpt-5.4 refused"
    )


def test_one_filtered_query_or_a_revoked_key_loses_no_other_result(server, tmp_path):
    server.script = [*[HttpError(403, "Moderated.")] * 3, STOCK, *with_palette(STOCK), STOCK]
    variants = report_of(tmp_path)["variants"].values()
    assert [(each["right"], each["rejected_requests"]) for each in variants] == [(1, 1)] * 3
    server.script = [*FIRST_TASK, HttpError(401, "Revoked.")]
    assert report_of(tmp_path)["tasks"] == 1


def test_ctrl_c_reports_the_finished_tasks(server, tmp_path):
    ended = threading.Event()

    def interrupt(request):
        process.send_signal(signal.SIGINT)
        ended.wait(60)
        return "Too late."

    server.script = [*FIRST_TASK, interrupt]
    command = [sys.executable, "-m", "palette", *COMMAND, "--json"]
    # A shell's background job ignores the signal, and its children would too.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, preexec_fn=listen
    ) as process:
        report = json.load(process.stdout)
        ended.set()
    assert (report["tasks"], report["stopped"]) == (1, "Interrupted.")


def test_a_misspelled_label_is_not_taken_for_the_nearest_tool(server, tmp_path):
    (tmp_path / "queries.csv").write_text("query,tool\npay back,refnd")
    assert "line 2: 'refnd' may be refund" in cli(*COMMAND, cwd=tmp_path).stderr
    assert not server.requests
