import asyncio
import logging
from contextlib import ExitStack

import psutil
import pytest

from palette import Palette, ToolRuntime
from palette.mcp import connect
from tests.helpers import free_port, sees, tool
from tests.mcp.servers import http_shop, is_gone, journal, rough, shop, until

pytestmark = pytest.mark.slow


@pytest.fixture
def runtime():
    return ToolRuntime()


@pytest.fixture(params=["stdio", "http", "old http"])
def entry(request, tmp_path):
    if request.param == "stdio":
        yield shop(tmp_path)
        return
    with http_shop(tmp_path, free_port(), OLD_ERA="1" * ("old" in request.param)) as url:
        yield {"url": f"{url}/mcp"}


def servers(runtime, wait=30, **entries):
    return connect(runtime, {"mcpServers": entries}, wait=wait)


async def test_every_page_is_registered_and_every_kind_of_result_passes(runtime, entry):
    async with servers(runtime, shop=entry):
        assert len(sees(runtime)) == 9 and {t.group for t in runtime.tools()} == {"shop"}
        stock, refund, photo, dump = [
            await runtime.execute(f"mcp__shop__{name}")
            for name in ("stock_level", "refund", "photo", "dump")
        ]
    assert (stock.value, stock.text) == ({"count": 7}, "7 left")
    assert (refund.error_code, refund.text) == ("failed", "No such order.")
    assert photo.content[0].data == "AAAA" and "audio" in photo.text
    assert dump.value == "é" * 4_000_000
    assert not sees(runtime)


async def test_progress_comes_back_and_cancellation_goes_out(runtime, entry, tmp_path):
    reports = []
    async with servers(runtime, shop=entry):
        call = runtime.execute(
            "mcp__shop__slow", on_progress=lambda *report: reports.append(report)
        )
        task = asyncio.create_task(call)
        await until(lambda: reports)
        task.cancel()
        await until(lambda: journal(tmp_path) == ["cancelled"])
    assert reports == [(1, 2, "half")]


async def test_a_changed_list_is_one_batch_of_differences(runtime, entry):
    batches = []
    async with servers(runtime, shop=entry):
        runtime.signals.tools_changed.connect(lambda _, **names: batches.append(names))
        await runtime.execute("mcp__shop__restock")
        await until(lambda: batches)
        assert batches == [
            {
                "added": ("mcp__shop__photo", "mcp__shop__reorder"),
                "removed": ("mcp__shop__photo", "mcp__shop__refund"),
            }
        ]


async def test_an_old_server_may_change_its_list_too(runtime):
    async with servers(runtime, old=rough()):
        await runtime.execute("mcp__old__change")
        await until(lambda: runtime.get("mcp__old__added"))
        assert not (await runtime.execute("mcp__old__added")).is_error


@pytest.mark.parametrize("fault", ["noisy", "cursor", "touchy"])
async def test_a_misbehaving_server_still_works(runtime, fault):
    async with servers(runtime, old=rough(fault)) as connected:
        assert len(sees(runtime)) == 4 and not connected.problems
        assert (await runtime.execute("mcp__old__whoami")).text.isdigit()


async def test_a_bad_schema_or_a_taken_name_drops_only_that_tool(runtime, caplog):
    runtime.register(tool("mcp__old__fail"))
    async with servers(runtime, old=rough("bad-schemas")):
        names = {t.short_name for t in runtime.tools()}
        assert (await runtime.execute("mcp__old__either", {"b": 1})).text == '{"b": 1}'
    assert {"either", "bare", "odd_output", "whoami"} <= names
    for name in ("no_object", "no_type"):
        assert name not in names and f"left out the tool '{name}'" in caplog.text
    assert "another tool has that name" in caplog.text


async def test_a_failing_server_is_reported_and_the_others_keep_working(runtime, caplog):
    entries = {
        "missing": {"command": "no-such-program"},
        "joined": {"command": "npx -y --token=hunter2"},
        "doomed": rough("doomed"),
        "closed": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
        "unset": {"command": "${NO_SUCH_VARIABLE}"},
    }
    async with servers(runtime, good=rough(), **entries) as connected:
        assert {t.group for t in runtime.tools()} == {"good"}
        problems = connected.problems
    assert problems.keys() == entries.keys()
    assert "Cannot run 'no-such-program'" in problems["missing"]
    assert "belong in `args`" in problems["joined"] and "hunter2" not in caplog.text
    assert "the database is locked" in problems["doomed"]
    assert all(reason.rstrip(".") in caplog.text for reason in problems.values())


async def test_a_slow_server_joins_later(runtime, tmp_path):
    slow = rough("late", GO=str(tmp_path / "go"))
    async with servers(runtime, wait=0.1, slow=slow, quick=rough()) as connected:
        await until(lambda: runtime.get("mcp__quick__whoami"))
        assert connected.problems == {"slow": "it is still starting"}
        (tmp_path / "go").touch()
        await until(lambda: runtime.get("mcp__slow__whoami"))


async def test_a_crash_fails_its_call_once_and_unlocks_survive_the_restart(runtime, tmp_path):
    async with servers(runtime, shop=shop(tmp_path)):
        with Palette(runtime) as palette, runtime.agents.create("agent") as agent:
            palette.unlock(agent, ["crash", "whoami"])
            before, changes = runtime.schemas(agent), []
            runtime.signals.tools_changed.connect(lambda _, **names: changes.append(names))
            first, crashed, second = [
                await runtime.execute(f"mcp__shop__{name}", {}, agent)
                for name in ("whoami", "crash", "whoami")
            ]
            assert runtime.schemas(agent) == before and not changes
    assert crashed.is_error and "not repeated" in crashed.text
    assert second.text.isdigit() and second.text != first.text
    assert journal(tmp_path) == ["crashed"]


async def test_a_server_killed_while_idle_is_restarted_without_a_call(runtime, caplog):
    async with servers(runtime, old=rough()) as connected:
        psutil.Process(int((await runtime.execute("mcp__old__whoami")).text)).kill()
        await until(lambda: "being restarted" in caplog.text and not connected.problems)
        assert not (await runtime.execute("mcp__old__whoami")).is_error


@pytest.mark.parametrize("old_era", ["", "1"])
async def test_an_http_server_gets_the_headers_and_may_go_and_return(runtime, tmp_path, old_era):
    port = free_port()
    with ExitStack() as running:
        url = running.enter_context(http_shop(tmp_path, port, OLD_ERA=old_era))
        entry = {"url": f"{url}/mcp", "headers": {"Authorization": "Bearer abc"}}
        async with servers(runtime, shop=entry) as connected:
            running.close()
            assert (await runtime.execute("mcp__shop__whoami")).is_error
            assert "unavailable" in (await runtime.execute("mcp__shop__whoami")).text
            running.enter_context(http_shop(tmp_path, port, OLD_ERA=old_era))
            await until(lambda: not connected.problems)
            assert (await runtime.execute("mcp__shop__whoami")).text == "Bearer abc"


async def test_no_process_outlives_the_block_and_its_error_is_not_wrapped(runtime):
    with pytest.raises(KeyError):
        async with servers(runtime, a=rough("stubborn"), b=rough("parent")):
            family = psutil.Process().children(recursive=True)
            raise KeyError
    ours = [process for process in family if not is_gone(process)]
    await until(lambda: all(map(is_gone, ours)))
    assert len(family) >= 3


async def test_no_secret_reaches_a_log_or_an_error(runtime, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    with http_shop(tmp_path, free_port()) as url:
        web = {"url": f"{url}/wrong?key=s3cret-in-url", "headers": {"X-Key": "s3cret-in-header"}}
        leaky = rough("leaky", "--key=s3cret-in-args", TOKEN="s3cret-in-env")
        async with servers(runtime, old=leaky, web=web) as connected:
            refused = await runtime.execute("mcp__old__fail")
            assert "404" in connected.problems["web"]
    assert "Starting with ***" in caplog.text and "Refused for ***" in refused.text
    assert "s3cret" not in caplog.text


async def test_tools_can_be_filtered_limited_in_time_and_called_from_threads(runtime, tmp_path):
    filters = {"enabled_tools": ["slow", "whoami", "crash"], "disabled_tools": ["crash"]}
    async with servers(runtime, shop={**shop(tmp_path), **filters, "tool_timeout_sec": 0.5}):
        assert sees(runtime) == ["mcp__shop__slow", "mcp__shop__whoami"]
        result = await asyncio.to_thread(runtime.execute_sync, "mcp__shop__slow")
    assert result.error_code == "timeout"


async def test_a_crash_is_noticed_though_the_servers_child_holds_its_pipes(runtime):
    async with servers(runtime, old=rough("parent")):
        assert "was lost" in (await runtime.execute("mcp__old__crash")).text


async def test_a_call_in_a_session_that_the_server_has_forgotten_is_sent_again(runtime, tmp_path):
    port = free_port()
    with ExitStack() as running:
        url = running.enter_context(http_shop(tmp_path, port, OLD_ERA="1"))
        async with servers(runtime, shop={"url": f"{url}/mcp"}):
            running.close()
            running.enter_context(http_shop(tmp_path, port, OLD_ERA="1"))
            assert (await runtime.execute("mcp__shop__stock_level")).text == "7 left"


async def test_a_path_in_an_error_is_no_secret(runtime, tmp_path):
    async with servers(runtime, old=rough(TOKEN=str(tmp_path / "notes.txt"))):
        assert str(tmp_path / "notes.txt") in (await runtime.execute("mcp__old__fail")).text


async def test_a_scoped_server_is_private_and_stops_with_its_agent(runtime, agent):
    async with connect(runtime, {"servers": {"old": rough()}}, scope=agent) as servers:
        assert not (await agent.execute("mcp__old__whoami")).is_error
        assert runtime.get("mcp__old__whoami") is None
        agent.dispose()
        await until(lambda: servers.problems == {"old": "it was disconnected"})
