"""The warm cost of a program and of a nested call, and whether short processes exit cleanly."""

import asyncio
from statistics import median

from pydantic_monty import Monty

from palette.code_mode import CodeMode
from tests.benchmarks.common import awaited_seconds, indexed, ms, seconds, table
from tests.helpers import python

SHORT_PROCESS = """
import palette, palette.code_mode
runtime = palette.ToolRuntime()
with palette.code_mode.CodeMode(runtime):
    assert runtime.execute_sync("run_code", {"code": "6 * 7"}).value == 42
"""
LOOP = "for _ in range(100):\n    {}"


def run(data):
    with Monty() as pool:

        def bare(code):
            with pool.checkout() as session:
                session.feed_run(code, external_lookup={"ping": lambda: 1})

        theirs = [
            median(seconds(bare, c) for _ in range(100)) for c in ("1", LOOP.format("ping()"))
        ]
    ours = asyncio.run(measure(data))
    rows = [
        [name, ms(a), ms(b), f"{a / b:.1f}"]
        for name, a, b in (
            ("a program", ours[0], theirs[0]),
            ("a nested call", (ours[1] - ours[0]) / 100, (theirs[1] - theirs[0]) / 100),
        )
    ]
    table(["median, warm", "`run_code`", "bare sandbox", "ratio"], rows)
    clean = sum(python("-c", SHORT_PROCESS).returncode == 0 for _ in range(100))
    print(f"{clean} of 100 processes that run one program exit with 0.\n")


async def measure(data):
    with indexed(data.tools("mcp"), keep=["ping"]) as (palette, agent), CodeMode(palette.runtime):

        @palette.runtime.tool
        async def ping() -> int:
            return 1

        async def program(code):
            assert not (await palette.runtime.execute("run_code", {"code": code}, agent)).is_error

        return [
            median([await awaited_seconds(program(code)) for _ in range(100)])
            for code in ("1", LOOP.format("await tools.ping()"))
        ]
