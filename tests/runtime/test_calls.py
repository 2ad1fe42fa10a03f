import asyncio
import sys
import threading
from functools import partial

import pytest

from palette import ImageContent, Restriction, Tool
from tests.helpers import schema, tool


@pytest.mark.parametrize("arguments", [{}, {"n": "one"}, [1], {"n": object()}])
async def test_bad_arguments_reach_neither_guard_nor_handler(runtime, arguments):
    reached = []
    runtime.register(
        tool("t", handler=reached.append, parameters=schema("n", n={"type": "integer"}))
    )
    runtime.guard(reached.append)
    assert (await runtime.execute("t", arguments)).error_code == "invalid_arguments"
    assert reached == []


@pytest.mark.parametrize("fail", [lambda call: 1 / 0, lambda call: sys.exit(2), lambda c: object()])
async def test_a_failing_handler_gives_an_error_result(runtime, fail):
    runtime.register(tool("t", handler=fail))
    assert (await runtime.execute("t")).error_code == "failed"


async def test_an_agents_guards_apply_to_its_descendants_but_not_to_other_agents(runtime, family):
    parent, child, _ = family

    async def approve(call):
        return "not today" if call.name == "bash" else None

    runtime.guard(approve, parent)
    denied = await runtime.execute("bash", {}, child)
    assert denied.error_code == "denied"
    assert "not today" in denied.text
    assert not (await runtime.execute("read", {}, child)).is_error
    assert not (await runtime.execute("bash", {}, runtime.agents.create("other"))).is_error


async def test_a_guard_that_raises_denies(runtime):
    with runtime.guard(lambda call: 1 / 0):
        assert (await runtime.execute("read")).error_code == "denied"
    assert not (await runtime.execute("read")).is_error


async def test_a_tool_lost_during_approval_does_not_run(runtime, agent):
    async def slow_approval(call):
        runtime.restrict(agent, deny=["bash"])

    runtime.guard(slow_approval)
    assert (await runtime.execute("bash", {}, agent)).error_code == "unknown_tool"


async def test_a_deadline_ends_the_wait_for_any_handler(runtime):
    release = threading.Event()
    runtime.register(tool("sync", handler=lambda call: release.wait(), timeout=0.01))
    runtime.register(tool("async", handler=lambda call: asyncio.sleep(60), timeout=0.01))
    assert (await runtime.execute("sync")).error_code == "timeout"
    assert (await runtime.execute("async")).error_code == "timeout"
    release.set()


async def test_a_handlers_own_timeout_is_a_failure(runtime):
    @runtime.tool(timeout=60)
    def fetch():
        raise TimeoutError

    assert (await runtime.execute("fetch")).error_code == "failed"


async def test_sync_handlers_block_neither_the_loop_nor_each_other(runtime):
    barrier = threading.Barrier(50)
    runtime.register(tool("meet", handler=lambda call: barrier.wait(10)))
    results = await asyncio.gather(*(runtime.execute("meet") for _ in range(50)))
    assert sorted(result.value for result in results) == list(range(50))


async def test_cancellation_raises_and_reaches_the_handler(runtime):
    started, stopped = asyncio.Event(), []

    @runtime.tool
    async def forever():
        try:
            started.set()
            await asyncio.sleep(60)
        finally:
            stopped.append(True)

    task = asyncio.create_task(runtime.execute("forever"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert stopped


def test_a_sync_handler_can_make_a_nested_call(runtime, agent):
    runtime.register(tool("inner", handler=lambda call: call.parent.name))
    runtime.register(tool("outer", handler=lambda c: runtime.execute_sync("inner", {}, c.agent)))
    assert runtime.execute_sync("outer", {}, agent).value == "outer"


async def test_a_bound_tool_runs_on_its_loop_and_blocking_that_loop_is_an_error(runtime):
    loop = asyncio.get_running_loop()

    @runtime.tool(loop=loop)
    async def here():
        return asyncio.get_running_loop() is loop

    assert (await asyncio.to_thread(runtime.execute_sync, "here")).value is True
    assert "await runtime.execute" in runtime.execute_sync("here").text


async def test_progress_reaches_the_caller_and_each_call_is_announced(runtime):
    progress, finished = [], []
    runtime.register(tool("t", handler=lambda call: call.progress(1, 2, "half")))
    runtime.signals.tool_called.connect(
        lambda _, call, result: finished.append((call.name, result.error_code))
    )
    await runtime.execute("t", on_progress=lambda *report: progress.append(report))
    await runtime.execute("nothing")
    assert progress == [(1, 2, "half")]
    assert finished == [("t", None), ("nothing", "unknown_tool")]


def test_no_handler_runs_under_the_lock(runtime):
    with runtime.batch():
        assert "runtime.batch()" in runtime.execute_sync("read").text


async def test_what_a_partial_binds_is_neither_shown_nor_open_to_the_model(runtime):
    def query(sql: str, token: str) -> str:
        """Ask the database.

        Args:
            sql: One statement.

        Warning:
            Never on production.
        """
        return token

    runtime.register(Tool.from_function(partial(query, token="s3cret")))
    declared = runtime.get("query").declaration()
    assert "s3cret" not in declared.model_dump_json() and "Never on" in declared.description
    assert (await runtime.execute("query", {"sql": ""})).text == "s3cret"
    assert (await runtime.execute("query", {"sql": "", "token": "mine"})).is_error


async def test_only_the_callers_cancellation_raises(runtime, agent):
    async def handler(call):
        (inner := asyncio.create_task(asyncio.sleep(9))).cancel()
        await inner

    class Faulty(Restriction):
        def access(self, name):
            raise KeyError(name)

    runtime.register(tool("nested", handler=handler))
    assert (await runtime.execute("nested")).error_code == "failed"
    assert (await runtime.execute(None)).error_code == "unknown_tool"
    with runtime.guard(lambda call: sys.exit(1)):
        assert (await runtime.execute("read")).error_code == "denied"
    runtime.restrict(agent, Faulty())
    assert (await runtime.execute("read", {}, agent)).error_code == "denied"


def test_neither_a_generator_nor_a_worker_thread_outlasts_the_deadline(runtime):
    released = threading.Event()

    def generate(call):
        yield released.wait()

    async def delegate(call):
        await asyncio.to_thread(released.wait)

    for handler in (generate, delegate):
        runtime.register(tool(handler.__name__, handler=handler, timeout=0.01))
        assert runtime.execute_sync(handler.__name__).error_code == "timeout"
    released.set()


async def test_an_image_a_surrogate_and_a_non_json_value_each_give_a_result(runtime):
    image = ImageContent(data="AAAA", mime_type="image/png")
    for name, outcome in {"image": image, "name": "caf\udce9", "thing": object()}.items():
        runtime.register(tool(name, handler=lambda call, outcome=outcome: outcome))
    assert (await runtime.execute("image")).content == (image,)
    assert (await runtime.execute("name")).text == "caf?"
    assert "its result is not JSON" in (await runtime.execute("thing")).text
