import asyncio
import json
import subprocess
import sys

import mcp_types as types
import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.helpers import ROOT, wait_until
from tests.mcp.servers import (
    call,
    config_file,
    gateway,
    is_gone,
    journal,
    listed,
    rough,
    search,
    serve_entry,
    shop,
    until,
)

pytestmark = pytest.mark.slow

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
def config(tmp_path):
    return config_file(tmp_path, shop=shop(tmp_path), old=rough("bad-schemas", "noisy"))


@ERAS
async def test_the_list_is_fixed_and_every_search_gives_the_schema(config, mode):
    async with gateway(config, mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert not client.server_capabilities.tools.list_changed
        first = await listed(client)
        answers = [await search(client, "count goods") for _ in range(2)]
        assert await listed(client) == first
        assert "shop, old" in client.instructions
    assert [*first] == ["tool_search", "tool_call", "tool_read"]
    assert "\nshop: " in first["tool_search"].description
    assert first["tool_search"].annotations.read_only_hint
    assert first["tool_call"].annotations.destructive_hint
    assert answers[0] == answers[1] and '"properties":{"item"' in answers[0]


@ERAS
async def test_a_call_needs_no_search_and_its_result_passes_whole(config, mode):
    async with gateway(config, mode=mode) as client:
        stock, refund, photo, dump, ranks = [
            await call(client, f"mcp__shop__{name}")
            for name in ("stock_level", "refund", "photo", "dump", "ranks")
        ]
    assert (stock.content[0].text, stock.structured_content) == ("7 left", {"count": 7})
    assert refund.is_error and refund.content[0].text == "No such order."
    assert [(part.type, part.data) for part in photo.content] == [
        ("image", "AAAA"),
        ("audio", "BBBB"),
    ]
    assert len(dump.content[0].text) == 4_000_000
    assert ranks.structured_content == ([1, 2] if mode == "auto" else {"result": [1, 2]})


@ERAS
async def test_progress_and_cancellation_cross_both_hops(config, mode, tmp_path):
    reports = []

    async def on_progress(*report):
        reports.append(report)

    async with gateway(config, mode=mode) as client:
        task = asyncio.create_task(call(client, "mcp__shop__slow", on_progress))
        await until(lambda: reports)
        task.cancel()
        await until(lambda: journal(tmp_path) == ["cancelled"])
    assert reports == [(1, 2, "half")]


async def test_a_wrong_call_comes_back_with_what_to_do(config):
    async with gateway(config) as client:
        results = [
            await call(client, "mcp__shop__stock_level", item=3),
            await call(client, "mcp__shop__nothing"),
            await client.call_tool("tool_call", {"tool": "x"}),
            await client.call_tool("tool_search", {"query": "??"}),
        ]
    advice = ['"properties":{"item"', "with tool_search", "takes exactly", "Give `query`"]
    for result, text in zip(results, advice, strict=True):
        assert result.is_error and text in result.content[0].text


async def test_the_baseline_is_listed_by_provider_safe_names_and_a_missing_tool_is_logged(
    config, tmp_path
):
    baseline = {"alwaysVisible": ["mcp__shop__stock_level", "typo"], "keep": ["*marks"]}
    (settings := tmp_path / "palette.json").write_text(json.dumps(baseline))
    async with gateway(config, "--config", settings) as client:
        odd, stock, *_ = (await listed(client)).values()
        [key] = odd.input_schema["properties"]
        assert (await client.call_tool(odd.name, {key: 1})).content[0].text == '{"price>": 1}'
        assert f"call directly: {odd.name}" in await search(client, "marks")
        assert "call directly: mcp__shop__stock_level" in await search(client, "count goods")
    assert odd.name.isidentifier() and stock.annotations.read_only_hint
    assert "no server has: typo" in (tmp_path / "stderr").read_text()


async def test_a_slow_server_is_waited_for_once_and_joins_through_search(tmp_path):
    config = config_file(tmp_path, slow=rough("late", GO=str(tmp_path / "go")))
    async with gateway(config, "--wait", "0.2") as client:
        first = await listed(client)
        assert "still starting: slow" in await search(client, "whoami")
        (tmp_path / "go").touch()
        while "mcp__slow__whoami" not in await search(client, "whoami"):
            await asyncio.sleep(0.02)
        assert not (await call(client, "mcp__slow__whoami")).is_error
        assert await listed(client) == first and "slow" in first["tool_search"].description


@ERAS
async def test_a_growing_list_is_read_again_before_the_search_returns(config, mode):
    lists = []

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            lists.append([*await listed(client)])

    async with gateway(config, "--grow", mode=mode, message_handler=on_message) as client:
        first = [*await listed(client)]
        async with client.listen(tools_list_changed=True) if mode == "auto" else asyncio.Lock():
            answer = await search(client, "stock_level")
        await until(lambda: lists)
        assert lists == [[*first, "mcp__shop__stock_level"]]
        assert "ready to call" in answer and "tool_call" not in answer
        assert (await client.call_tool("mcp__shop__stock_level")).content[0].text == "7 left"


async def test_a_client_that_ignores_the_growth_is_given_the_schema(config):
    async with gateway(config, "--grow") as client:
        await listed(client)
        assert "Call through tool_call" in await search(client, "stock_level")


async def test_a_program_searches_and_calls(config):
    program = """
found = await tools.tool_search(query="count goods")
print("counting")
(await tools[found["matches"][0]["name"]]())["count"] * 6"""
    async with gateway(config, "--code") as client:
        tools = await listed(client)
        result = await client.call_tool("run_code", {"code": program})
    assert "async def tool_search" in tools["run_code"].description
    assert tools["run_code"].annotations.destructive_hint
    assert "counting" in result.content[0].text and "42" in result.content[0].text


async def test_a_guard_sees_the_real_tool_and_prints_do_not_corrupt_stdout(config):
    host = f"""
import asyncio, palette, palette.mcp
runtime = palette.ToolRuntime()
runtime.guard(lambda call: print(call.name) or f"not {{call.name}}")
asyncio.run(palette.mcp.serve(runtime, {str(config)!r}))"""
    noise = []

    async def on_message(message):
        noise.append(message)

    parameters = StdioServerParameters(command=sys.executable, args=["-uc", host], cwd=ROOT)
    async with Client(parameters, message_handler=on_message) as client:
        result = await call(client, "mcp__shop__refund")
    assert "denied: not mcp__shop__refund" in result.content[0].text and not noise


@pytest.mark.parametrize("disguised", [False, True])
async def test_the_gateway_in_its_own_config_is_not_started_recursively(tmp_path, disguised):
    itself = serve_entry("--mcp-config", tmp_path / "mcp.json")
    if disguised:
        itself = {
            **itself,
            "command": "sh",
            "args": ["-c", " ".join([sys.executable, *itself["args"]])],
        }
    async with gateway(config_file(tmp_path, me=itself, old=rough()), "--wait", "30") as client:
        assert "old: change crash fail whoami" in (await listed(client))["tool_search"].description
        commands = [
            child.cmdline()
            for child in psutil.Process().children(recursive=True)
            if not is_gone(child)
        ]
    assert sum("serve" in command for command in commands) == 1 + disguised


@pytest.mark.parametrize("end", ["kill", "terminate", "communicate"])
def test_no_server_outlives_the_gateway_however_it_ends(tmp_path, end):
    config = config_file(tmp_path, old=rough("stubborn", "parent", "leaky", TOKEN="s3cret-key"))
    command = [sys.executable, *serve_entry("--mcp-config", config)["args"]]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        said = next(line for line in process.stderr if "Starting with" in line)
        watched = psutil.Process(process.pid)
        wait_until(lambda: len(watched.children(recursive=True)) == 3)  # with the lifeline
        family = watched.children(recursive=True)
        outputs = getattr(process, end)()
    wait_until(lambda: all(map(is_gone, family)))
    assert "s3cret" not in said and "\x1b" not in said
    assert end != "communicate" or (process.returncode, outputs[0]) == (0, "")


async def test_with_a_journal_the_search_learns_from_a_clients_calls(config):
    for is_known in (False, True):
        async with gateway(config, "--journal", config.parent / "palette.db") as client:
            assert ("stock_level" in await search(client, "inventory")) == is_known
            await call(client, "mcp__shop__stock_level")
