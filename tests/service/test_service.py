"""The service of docs/guides/service.md, in two worker processes."""

import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
import pytest

from tests.helpers import ROOT
from tests.pages import unpack
from tests.providers.formats import Chat
from tests.providers.server import Provider

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs" / "guides" / "service.md"


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def workers(tmp_path, monkeypatch, provider):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    unpack(PAGE)
    shutil.copy(Path(__file__).with_name("accounts.py"), tmp_path)
    with ExitStack() as stack:
        urls = []
        for _ in range(2):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            command = [sys.executable, "-m", "uvicorn", "service:app", f"--fd={listener.fileno()}"]
            worker = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
            stack.callback(worker.terminate)
            urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}/chat-1")
        yield urls


def through(name, **arguments):
    return "tool_call", {"name": name, "arguments": arguments}


def test_a_refund_pauses_on_one_worker_and_ends_on_the_other(workers, provider):
    def post(worker, token, *turns, **body):
        provider.replies += [Chat.reply(None, turn) for turn in turns]
        options = {"headers": {"token": token}, "timeout": 100, "trust_env": False}
        return httpx2.post(workers[worker], json=body, **options).raise_for_status().json()

    search = ("tool_search", {"query": "customer"})
    work = [through("mcp__crm__lookup"), through("refund", cents=500)]
    [pending] = post(0, "one", [search], work, text="Refund me.")["pending"]
    assert (pending["name"], pending["arguments"]) == ("refund", {"cents": 500})
    yes = {pending["id"]: True}

    # The other tenant has the same chat id, and tries the first one's approval and tool.
    guesses = [through("mcp__crm__lookup"), through("mcp__crm__acme_secret")]
    post(1, "two", [search], guesses, [], text="Hello.", approvals=yes)
    post(1, "one", [], approvals=yes)
    post(0, "one", approvals=yes)
    post(0, "one", [], text="Again.", approvals=yes)
    with closing(sqlite3.connect("chats.db", isolation_level=None)) as db:
        db.execute("UPDATE chats SET busy_until = 1e12")
    with pytest.raises(httpx2.HTTPStatusError, match="409"):
        post(1, "one", text="Meanwhile.")

    acme, globex = provider.requests[5], provider.requests[4]
    assert (acme["tools"], acme["messages"][:4]) == (
        provider.requests[1]["tools"],
        provider.requests[1]["messages"],
    )
    assert [m["content"] for m in acme["messages"][-2:]] == ["acme's customer", "paid by acme"]
    assert "globex" not in json.dumps(acme)
    *told, guessed = [m["content"] for m in globex["messages"] if m["role"] != "assistant"]
    assert "acme" not in "".join(told) and told[-1] == "globex's customer"
    assert guessed.startswith("Unknown tool")

    events = [*map(json.loads, Path("events.jsonl").read_text().splitlines())]
    assert [event["refund"] for event in events if "refund" in event] == [["acme", "ann", 500]]
    asked, ran = [event for event in events if event.get("span") == "execute_tool refund"]
    assert asked["trace"] == ran["trace"] and asked["pid"] != ran["pid"]
    assert [e.get("span") for e in events].count("execute_tool mcp__crm__lookup") == 2


@pytest.mark.parametrize("interruption", ["cancel", "kill"])
def test_a_refund_that_is_interrupted_is_not_paid_again(workers, provider, interruption):
    def post(worker, **body):
        options = {"headers": {"token": "one", "on-refund": interruption}, "trust_env": False}
        return httpx2.post(workers[worker], json=body, timeout=100, **options)

    turns = [("tool_search", {"names": ["refund"]})], [through("refund", cents=500)], []
    provider.replies += [Chat.reply(None, turn) for turn in turns]
    [pending] = post(0, text="Refund me.").json()["pending"]
    with suppress(httpx2.TransportError):
        assert post(0, approvals={pending["id"]: True}).is_server_error
    with closing(sqlite3.connect("chats.db", isolation_level=None)) as db:
        db.execute("UPDATE chats SET busy_until = 0")  # ten minutes later
    post(1, approvals={pending["id"]: True}).raise_for_status()

    events = [*map(json.loads, Path("events.jsonl").read_text().splitlines())]
    assert [event["refund"] for event in events if "refund" in event] == [["acme", "ann", 500]]
    assert "unknown" in provider.requests[-1]["messages"][-1]["content"]


def test_approval_storage_identity_and_tracing_take_under_30_lines():
    marked = re.findall("# (?:approval|storage|identity|tracing)$", PAGE.read_text("utf-8"), re.M)
    assert 0 < len(marked) < 30
