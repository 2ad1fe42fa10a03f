import asyncio
import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median

import pytest

from palette import PaletteConfig
from tests.helpers import sees, tool

pytestmark = pytest.mark.slow

HIDDEN = ["bash", "book_room", "post_message", "resize"]


@pytest.fixture
def fast_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("fast_switching")
def test_8_threads_and_500_tasks_never_see_anothers_tool(runtime, load):
    palette, root, done = load(), runtime.agents.create("root"), threading.Event()
    runtime.restrict(root, deny=["send_mail"])

    async def live(number):
        own, foreign = HIDDEN[number % 4], HIDDEN[(number + 1) % 4]
        with runtime.agents.create(str(number), root) as agent:
            assert sees(runtime, agent) == ["read", "tool_search"]
            assert (await runtime.execute("send_mail", {}, agent)).error_code == "unknown_tool"
            ask = {"query": own}
            assert (await runtime.execute("tool_search", ask, agent)).value["newlyUnlocked"] == [
                own
            ]
            if number % 5 == 0:
                palette.reload(PaletteConfig(keep=["read"], share_with_ancestors=number % 2 == 0))
            with runtime.register(tool(f"{own}_{number}")):
                assert (await runtime.execute(own, {}, agent)).value == f"ran {own}"
            assert (await runtime.execute(foreign, {}, agent)).error_code == "not_unlocked"
            assert sees(runtime, agent) == ["read", "tool_search", own]

    async def crowd(thread):
        await asyncio.gather(*map(live, range(thread, 500, 8)))

    def onlooker():
        while not done.is_set():
            for agent in runtime.agents:
                assert agent is root or len(sees(runtime, agent)) <= 3

    with ThreadPoolExecutor(9) as pool:
        watching = pool.submit(onlooker)
        try:
            [*pool.map(lambda thread: asyncio.run(crowd(thread)), range(8))]
        finally:
            done.set()
        watching.result()
    assert [*runtime.agents] == [root]


def test_memory_stays_flat_over_lifetimes_and_reloads(runtime, load, agent):
    palette = load(share_with_ancestors=False)

    def churn(numbers):
        for number in numbers:
            with runtime.agents.create(f"a{number}", agent) as child:
                runtime.restrict(child, deny=["resize"])
                with runtime.register(tool(f"_{'_' * (number % 200)}", "Brief.")):
                    palette.search(child, "brief shell")
            if number % 10 == 0:
                palette.reload(palette.config)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        sizes = [churn(range(start, start + 400)) for start in range(0, 1600, 400)]
    finally:
        tracemalloc.stop()
    # A leak adds to every round. The rest of the process may add to one, by resizing a table.
    growth = [after - before for before, after in pairwise(sizes)]
    assert median(growth) < 6_000
