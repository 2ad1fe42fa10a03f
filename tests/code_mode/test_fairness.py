"""Programs of several tenants, and programs that start programs."""

import asyncio

from palette import ToolCall
from palette.code_mode import CodeMode, Limits

LIMITS = Limits(programs=2, wall_seconds=20)


async def test_waiting_programs_hold_up_only_their_own_tenant(runtime):
    started, release = asyncio.Semaphore(0), asyncio.Event()

    @runtime.tool
    async def report() -> None:
        started.release()
        await release.wait()

    acme, globex = (runtime.agents.create(name, tenant=name) for name in ("acme", "globex"))
    with CodeMode(runtime, limits=LIMITS):
        slow = {"code": "await tools.report()"}
        busy = asyncio.gather(*(acme.execute("run_code", slow) for _ in range(3)))
        for _ in range(2):
            await started.acquire()
        assert (await globex.execute("run_code", {"code": "1 + 1"})).text == "2"
        assert started.locked() and not busy.done()
        release.set()
        assert not any(each.is_error for each in await busy)


async def test_programs_that_delegate_do_not_deadlock(runtime):
    both = asyncio.Barrier(2)

    @runtime.tool
    async def delegate(call: ToolCall) -> str:
        await both.wait()
        with runtime.agents.create(call.id, call.agent) as child:
            return (await child.execute("run_code", {"code": "1 + 1"})).text

    agent, code = runtime.agents.create("lead"), {"code": "await tools.delegate()"}
    with CodeMode(runtime, limits=LIMITS):
        results = await asyncio.gather(*(agent.execute("run_code", code) for _ in range(2)))
    assert [each.text for each in results] == ["2", "2"]
