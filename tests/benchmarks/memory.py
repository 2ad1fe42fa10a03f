"""Growth with the catalogue, and with time. Memory is what tracemalloc counts."""

import gc
import time
import tracemalloc
from contextlib import contextmanager

from palette import PaletteConfig
from tests.benchmarks.common import indexed, table


@contextmanager
def tracing():
    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


def run(data):
    rows = []
    for size in (2_000, 10_000, 100_000):
        tools, start = data.scaled(size), time.perf_counter()
        with indexed(tools):
            took = time.perf_counter() - start
        with tracing() as held, indexed(tools):
            kilobytes = held() / size / 1000
        rows.append(
            [f"{size:,}", f"{took:.1f} s", f"{took / size * 1000:.2f} ms", f"{kilobytes:.1f} KB"]
        )
    table(["tools", "register and index", "for each tool", "memory for each tool"], rows)

    with indexed(data.tools("mcp")) as (palette, root):
        agents, names = palette.runtime.agents, [tool.name for tool in palette.hidden(root)]

        def live(times):
            for number in range(times):
                with agents.create(f"child-{number}", root) as child:
                    palette.unlock(child, [names[number % len(names)]])

        def reload(times):
            for number in range(times):
                palette.reload(PaletteConfig(keep=[names[number % len(names)]]))

        with tracing() as held:
            live(len(names))
            reload(1)
            marks = [held()]
            for work, times in ((live, 100_000), (reload, 1000)):
                work(times)
                marks.append(held())
            for number in range(10_000):
                agents.create(f"idle-{number}")
            idle = (held() - marks[-1]) / 10_000
    table(
        ["memory", "bytes"],
        [
            ["an idle agent", f"{idle:,.0f}"],
            ["growth over 100,000 agent lifetimes", f"{marks[1] - marks[0]:,}"],
            ["growth over 1,000 reloads", f"{marks[2] - marks[1]:,}"],
        ],
    )
