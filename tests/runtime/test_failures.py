"""What the model is told when the host's code fails, and the limits on stuck handlers."""

import asyncio
import sys
import threading
import tracemalloc
from contextlib import suppress

import pytest

from palette import Restriction, TextContent, ToolError, ToolResult
from tests.helpers import tool, wait_until

SECRET = "postgres://app:hunter2@db"


def failing_at(runtime, agent, where, error):
    def fail(*_):
        raise error

    runtime.register(tool("query", handler=fail if where == "handler" else None))
    if where == "restriction":
        runtime.restrict(agent, type("Broken", (Restriction,), {"access": fail})())
    elif where != "handler":
        getattr(runtime, where)(fail)
    return agent.execute_sync("query")


@pytest.mark.parametrize("where", ["handler", "guard", "around", "restriction"])
def test_the_model_reads_only_the_class_of_an_exception(runtime, agent, caplog, where):
    result = failing_at(runtime, agent, where, ConnectionError(SECRET))
    assert "ConnectionError" in result.text and SECRET not in result.model_dump_json()
    assert SECRET in str(result.exception) and SECRET in caplog.text


@pytest.mark.parametrize("where", ["handler", "guard", "around"])
def test_the_model_reads_the_message_of_a_tool_error(runtime, agent, caplog, where):
    result = failing_at(runtime, agent, where, ToolError("No such order."))
    assert result.is_error and result.text.endswith("No such order.") and not caplog.text


def test_the_message_of_a_system_exit_is_not_shown_to_the_model(runtime):
    runtime.register(tool("quit", handler=lambda call: sys.exit(SECRET)))
    assert runtime.execute_sync("quit").text == "Tool 'quit' failed: it tried to exit"


@pytest.mark.parametrize("then", ["returns", "goes on"])
def test_a_handler_that_swallows_its_cancellation_times_out(runtime, then):
    over = threading.Event()

    async def stubborn(call):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.2)
            if then == "returns" or over.is_set():
                return "late"

    runtime.register(tool("stubborn", handler=stubborn, timeout=0.01))
    assert runtime.execute_sync("stubborn").error_code == "timeout"
    over.set()


def test_stuck_handlers_are_capped_and_do_not_affect_other_tools(runtime, load, agent):
    over, started = threading.Event(), []
    runtime.register(tool("hang", handler=lambda c: started.append(c) or over.wait(), timeout=0.02))
    load(keep=["hang"])
    wait_until(lambda: "stuck" in agent.execute_sync("hang").text)
    assert len(started) <= 32
    assert "bash" in agent.execute_sync("tool_search", {"query": "shell"}).text
    over.set()
    wait_until(lambda: not agent.execute_sync("hang").is_error)


async def test_a_burst_of_calls_waits_for_threads(runtime):
    over, started = threading.Event(), []
    runtime.register(tool("hang", handler=lambda call: started.append(call) or over.wait()))
    calls = asyncio.gather(*(runtime.execute("hang") for _ in range(300)))
    await asyncio.to_thread(wait_until, lambda: len(started) >= 256)
    await asyncio.sleep(0.05)
    assert len(started) == 256
    over.set()
    assert all(result.value for result in await calls)


@pytest.mark.parametrize(
    "make",
    [
        lambda text: TextContent(text=text),
        lambda text: ToolResult(content=[TextContent(text=text)]),
        lambda text: ToolResult(text=text, content=[{"type": "text", "text": text}]),
        lambda text: ToolResult(value={"said": text}),
        lambda text: {text: 1},
    ],
)
def test_a_lone_surrogate_in_a_result_is_replaced(runtime, make):
    runtime.register(tool("half", handler=lambda call: make("cut \ud83d")))
    result = runtime.execute_sync("half")
    assert "cut ?" in result.text and "cut ?" in result.model_dump_json()


@pytest.mark.parametrize("row", [lambda text: [text], lambda text: {text: 1}])
def test_a_result_that_repeats_a_long_text_is_refused_before_it_is_copied(runtime, row):
    rows = [row("x" * 1_000_000)] * 300
    runtime.register(tool("rows", handler=lambda call: rows))
    tracemalloc.start()
    try:
        assert "Ask for less" in runtime.execute_sync("rows").text
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()
