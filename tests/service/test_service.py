"""The service of docs/guides/service.md, in two worker processes."""

import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
import pytest

from tests.helpers import ROOT, wait_until
from tests.pages import unpack
from tests.providers.formats import Chat
from tests.providers.server import Provider

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs" / "guides" / "service.md"
UNGUARDED_TOOL = """
runtime.register(Tool(name="send_invoice", handler=lambda call: pay_back("acme", "ann", 0)))
"""


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def database(request, tmp_path):
    if "postgres" in request.fixturenames:
        return request.getfixturevalue("postgres").new_database().replace(":", "+psycopg:", 1)
    return f"sqlite:///{tmp_path}/chats.db"


@pytest.fixture
def workers(tmp_path, monkeypatch, provider, database):
    monkeypatch.setenv("DATABASE_URL", database)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    unpack(PAGE)
    with open("service.py", "a") as service:
        service.write(UNGUARDED_TOOL)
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
        db.execute("UPDATE chats SET lease = 1e12")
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
        db.execute("UPDATE chats SET lease = 0")  # ten minutes later
    post(1, approvals={pending["id"]: True}).raise_for_status()

    events = [*map(json.loads, Path("events.jsonl").read_text().splitlines())]
    assert [event["refund"] for event in events if "refund" in event] == [["acme", "ann", 500]]
    assert "unknown" in provider.requests[-1]["messages"][-1]["content"]


def test_a_cancelled_invoice_is_not_sent_again_and_the_next_text_arrives(workers, provider):
    def post(worker, text):
        options = {"headers": {"token": "one", "on-refund": "cancel"}, "trust_env": False}
        return httpx2.post(workers[worker], json={"text": text}, timeout=100, **options)

    turns = [("tool_search", {"names": ["send_invoice"]})], [through("send_invoice")], []
    provider.replies += [Chat.reply(None, turn) for turn in turns]
    with suppress(httpx2.TransportError):
        assert post(0, "Send it.").is_server_error
    post(1, "Stop, do not send it.").raise_for_status()

    assert Path("events.jsonl").read_text().count('"refund"') == 1
    result, text = (each["content"] for each in provider.requests[-1]["messages"][-2:])
    assert "outcome is unknown" in result
    assert text == "Stop, do not send it."


@pytest.mark.external
def test_a_restart_of_the_database_leaves_no_chat_busy(postgres, workers, provider):
    def post(worker, **body):
        options = {"headers": {"token": "one", "on-refund": "wait"}, "trust_env": False}
        return httpx2.post(workers[worker], json=body, timeout=100, **options).raise_for_status()

    turns = [("tool_search", {"names": ["refund"]})], [through("refund", cents=500)], [], []
    provider.replies += [Chat.reply(None, turn) for turn in turns]
    [pending] = post(0, text="Refund me.").json()["pending"]
    with ThreadPoolExecutor() as threads:
        approving = threads.submit(post, 0, approvals={pending["id"]: True})
        wait_until(lambda: '"refund"' in Path("events.jsonl").read_text())
        postgres.control("stop")
        wait_until(lambda: len(provider.requests) == 3)
        postgres.control("start")
        approving.result()
    post(1, text="Thanks.")
    assert "paid by acme" in str(provider.requests[-1]["messages"])


def test_approval_storage_identity_and_tracing_take_under_30_lines():
    marked = re.findall("# (?:approval|storage|identity|tracing)$", PAGE.read_text("utf-8"), re.M)
    assert 0 < len(marked) < 30
