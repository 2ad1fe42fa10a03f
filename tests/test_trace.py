"""A trace of a host, as `palette trace` reads it."""

import json
import logging
import stat

import pytest
from typer.testing import CliRunner

from palette import Ask
from palette.cli.app import app
from palette.providers import ChatTools
from palette.testing.drivers.live import Scenario
from palette.trace import Trace
from palette.trace.reading import TraceFile
from tests.helpers import CATALOGUE, cli, tool
from tests.hosts.script import FRAMEWORKS, ROUTES, Script, search, stack


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.jsonl"


@pytest.fixture
def show(path, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [*logging.getLogger().handlers])

    def show(*options):
        result = CliRunner().invoke(app, ["trace", str(path), *options], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return show


def test_it_draws_what_each_agent_did_but_holds_no_argument_or_result(runtime, load, path, show):
    runtime.guard(lambda call: Ask("Run SECRET?") if call.name == "bash" else None)
    runtime.register(tool("vault", handler=lambda call: "SECRET", always_visible=True))
    with Trace(load(), path), runtime.agents.create("lead", tenant="acme") as lead:
        coder = runtime.agents.create("coder", lead)
        coder.execute_sync("tool_search", {"query": "shell"})
        for name in ("vault", "send_mail", "bash"):
            coder.execute_sync(name, {"key": "SECRET"})
    assert [line.split("  (")[0] for line in show().splitlines()] == [
        "lead",
        "└─ coder",
        '      search   "shell"',
        "               ranked: bash",
        "      unlock   bash, and widens lead",
        "      call     vault",
        "      refused  send_mail: not unlocked",
        "      pause    bash waits for approval",
    ]
    assert "SECRET" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_it_explains_an_agent_that_has_ended_as_the_palette_did(runtime, load, path, show):
    palette, names = load(), [*CATALOGUE, "own", "nothing", "tool_search"]
    with Trace(palette, path), runtime.agents.create("role") as role:
        runtime.restrict(role, deny=["resize"])
        runtime.filter_requests(lambda agent, name: name != "book_room")
        agent = runtime.agents.create("agent", role)
        runtime.register(tool("own"), agent)
        runtime.restrict(agent, deny=["post_message"])
        palette.unlock(runtime.agents.create("child", agent), ["bash"])
        runtime.schemas(agent)
        live = [palette.explain(agent, name).model_dump() for name in names]
    assert [show("--explain", "agent", name, "--json") for name in names] == live
    assert len({each["status"] for each in live}) == 7


def test_a_request_that_does_not_extend_the_last_says_where(load, agent, path, show):
    palette = load()
    with Trace(palette, path):
        chat, said = ChatTools(palette, agent), [{"role": "user", "content": t} for t in "abc"]
        for messages in (said[:2], said, [said[0], said[2], said[1]]):
            chat.declare(messages)
        palette.unlock(agent, ["bash"])
        chat.declare(said)
    lost = [line.strip() for line in show().splitlines() if "cache lost" in line]
    assert lost == ["cache lost from message 2 on", "cache lost from tool 3 on"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_in_an_adapter_each_request_extends_the_last(load, path, show, framework):
    palette, model = load(), Script(search("bash"), ROUTES["tool_call"]("bash"))
    with Trace(palette, path):
        await stack(framework).play(Scenario(palette, model))
    [agent] = show("--json")["agents"]
    requests = [each for each in agent["events"] if each["kind"] == "request"]
    sizes = [each["bytes"] for each in requests]
    assert len(sizes) == 3 and sizes == sorted(set(sizes))
    assert not any("diverges_in" in each for each in requests)
    assert ":run-" not in agent["name"] and agent["ended"]


def test_one_tenant_is_shown_alone(runtime, load, path, show):
    with Trace(load(), path):
        for tenant in ("acme", "globex"):
            with runtime.agents.create("chat", tenant=tenant) as agent:
                agent.execute_sync("tool_search", {"query": f"{tenant} plans"})
    assert "acme plans" in show("--tenant", "acme") and "globex" not in show("--tenant", "acme")


def test_a_cut_line_loses_only_itself_and_others_text_stays_text(runtime, load, path, show):
    palette = load()
    with Trace(palette, path):
        runtime.agents.create("first").execute_sync("tool_search", {"query": "a\x1b[2J\nb [red]"})
    path.write_bytes(path.read_bytes() + b'{"version":1,"ti')
    assert '"a\\x1b[2J b [red]"' in show()
    with Trace(palette, path):
        runtime.agents.create("second")
    assert [each["id"] for each in show("--json")["agents"]] == ["first", "second"]


@pytest.mark.parametrize("name", ["missing/trace.jsonl", "notes.txt"])
def test_a_file_that_cannot_be_written_stops_no_agent(load, agent, tmp_path, caplog, name):
    (tmp_path / "notes.txt").write_text("Mine.")
    with Trace(load(), tmp_path / name):
        assert agent.execute_sync("read").text == "ran read"
    assert "cannot be written" in caplog.text
    assert (tmp_path / "notes.txt").read_text() == "Mine."


def test_the_log_gets_the_same_events(runtime, load, path, caplog):
    caplog.set_level(logging.DEBUG, "palette")
    with Trace(load(), path), runtime.agents.create("agent") as agent:
        agent.execute_sync("tool_search", {"query": "shell"})
    logged, written = (
        [json.loads(line)["kind"] for line in lines]
        for lines in (caplog.messages, path.read_text().splitlines())
    )
    assert logged == written and "search" in logged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "cause"), [("Hello", "not a trace"), ('{"version":2}\n', "Upgrade")]
)
def test_another_file_is_refused_with_the_cause(path, content, cause):
    path.write_text(content)
    run = cli("trace", path)
    assert run.returncode == 1 and cause in run.stderr and "Traceback" not in run.stderr


def test_equal_restrictions_at_different_levels_each_name_their_own_agent(
    runtime, load, path, show
):
    with Trace(load(), path):
        for root, restricted in (("a", "a"), ("b", "b2")):
            for id, parent in ((root, None), (f"{root}2", root), (f"{root}3", f"{root}2")):
                runtime.agents.create(id, parent)
            runtime.restrict(restricted, deny=["bash"])
            runtime.schemas(f"{root}3")
    assert [show("--explain", id, "bash", "--json")["by"] for id in ("a3", "b3")] == ["a", "b2"]


@pytest.mark.parametrize(("tenant", "is_compared"), [("acme", True), ("globex", False)])
def test_a_later_run_is_compared_only_within_its_tenant(
    runtime, load, path, show, tenant, is_compared
):
    palette = load()
    with Trace(palette, path):
        for owner, texts in (("acme", "abc"), (tenant, "abxy")):
            with runtime.agents.create("chat", tenant=owner) as agent:
                ChatTools(palette, agent).declare([{"role": "user", "content": t} for t in texts])
    assert ("cache lost from message 3" in show()) == is_compared


def test_each_pause_is_shown_although_the_model_repeats_an_id(runtime, load, agent, path, show):
    runtime.guard(lambda call: Ask("Sure?"))
    with Trace(load(), path):
        for _ in range(2):
            agent.execute_sync("read", approved=agent.execute_sync("read", id="0").pending)
    assert show().count("pause ") == 2


def test_a_reader_follows_a_file_that_grows_or_is_replaced(runtime, load, path):
    palette, trace = load(), TraceFile(path)
    for id, is_kept, expected in (
        ("a", False, ["a"]),
        ("b", True, ["a", "b"]),
        ("c", False, ["c"]),
    ):
        if not is_kept:
            path.unlink(missing_ok=True)
        with Trace(palette, path):
            runtime.agents.create(id)
        assert trace.read() and not trace.read()
        assert [each.id for each in trace.agents.values()] == expected
