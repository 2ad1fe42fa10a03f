import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from palette import Palette
from palette.code_mode import CodeMode, Limits
from palette.testing import IsolationSuite, RuntimeDriver
from tests.helpers import python, schema, sees, tool, wait_until


def workers():
    children = psutil.Process().children()
    return [child for child in children if "monty" in child.name() and child.status() != "zombie"]


@pytest.fixture
def limits():
    return Limits()


@pytest.fixture
def code(runtime, limits):
    with CodeMode(runtime, limits=limits) as code:
        yield code


@pytest.fixture
def run(runtime, code, agent):
    runtime.register(tool("echo", handler=lambda call: call.arguments))
    return lambda program: runtime.execute("run_code", {"code": program, "description": ""}, agent)


@pytest.fixture
def hang(runtime):
    """A tool that waits to be cancelled, and the list of what happened to it."""
    events = []

    @runtime.tool
    async def hang():
        events.append("started")
        try:
            await asyncio.sleep(60)
        finally:
            events.append("ended")

    return events


async def test_a_program_prints_calls_and_returns_its_last_value(runtime, run, capfd):
    runtime.register(tool("odd-name", handler=lambda call: call.arguments))
    result = await run("""
print("one")
alias = tools.echo
[await alias(n=1), await tools["odd-name"](**{"from": 2}), await getattr(tools, "re" + "ad")()]
""")
    assert result.value == [{"n": 1}, {"from": 2}, "ran read"]
    assert result.text == 'one\n[{"n":1},{"from":2},"ran read"]'
    assert capfd.readouterr() == ("", "")


async def test_gathered_calls_run_side_by_side(runtime, run):
    barrier = asyncio.Barrier(3)
    runtime.register(tool("meet", handler=lambda call: barrier.wait()))
    program = "import asyncio\nawait asyncio.sleep(0.001)\n"
    result = await run(program + "sorted(await asyncio.gather(*[tools.meet() for _ in range(3)]))")
    assert result.value == [0, 1, 2]


async def test_one_program_searches_and_calls_and_the_stub_comes_back(runtime, load, code, run):
    runtime.register(tool("stock_level", "Count goods.", parameters=schema(sku={"type": "string"})))
    load()
    definition = runtime.get("run_code").declaration()
    result = await run('await tools.tool_search(query="stock")\nawait tools.stock_level(sku="a")')
    assert result.value == "ran stock_level"
    assert "async def stock_level(self, *, sku: str = ...)" in result.text
    assert "async def" not in (await run("await tools.stock_level()")).text
    for reminder in ("await tools.stock_level(sku=1)", "help('stock_level')"):
        assert "async def stock_level" in (await run(reminder)).text
    assert runtime.get("run_code").declaration() == definition


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("bash()", "not_unlocked"),
        ("resize()", "unknown_tool"),
        ("read()", "denied"),
        ("slow(n='x')", "invalid_arguments"),
        ("slow()", "timeout"),
        ("run_code(code='1')", "denied"),
    ],
)
async def test_a_nested_call_meets_the_usual_checks(runtime, load, run, agent, call, error):
    parameters = schema(n={"type": "integer"})
    runtime.register(
        tool("slow", "", lambda _: asyncio.sleep(9), parameters=parameters, timeout=0.01)
    )
    load(keep=["slow", "resize"])
    runtime.restrict(agent, deny=["resize"])
    runtime.guard(lambda call: "no" if call.name == "read" else None)
    result = await run(f"try:\n  await tools.{call}\nexcept RuntimeError as e:\n  print(e)")
    assert not result.is_error
    assert result.text.startswith(error)


async def test_an_error_has_the_programs_own_lines_and_what_it_printed(run):
    result = await run("print('before')\n\nawait tools.nothing()")
    assert result.error_code == "failed"
    assert result.text.startswith(
        "before\nline 3: await tools.nothing()\nRuntimeError: unknown_tool"
    )
    assert (await run("1\n2 +* 3")).text.startswith("line 2")


@pytest.mark.parametrize("limits", [Limits(run_seconds=0.3, wall_seconds=2, calls=5)])
@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("while True: pass", "TimeoutError"),
        ("'x' * 10**10", "MemoryError"),
        ("import time\ntime.sleep(60)", "stopped after 2 s"),
        ("while True:\n try: await tools.read()\n except Exception: pass", "over 5 tool calls"),
        ("def f(): f()\nf()", "RecursionError"),
        ("open('pyproject.toml').read()", "PermissionError"),
        ("import os\nos.getenv('PATH')", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("{(1, 2): 3}", "keys must be"),
    ],
)
async def test_a_program_is_kept_in_bounds_and_the_next_one_runs(run, program, cause):
    result = await run(program)
    assert result.is_error
    assert cause in result.text
    assert (await run("1 + 1")).value == 2


@pytest.mark.parametrize("limits", [Limits(output_chars=100)])
async def test_output_is_cut_even_if_it_has_no_end(run):
    result = await run("print('x' * 10**7)\nv = [0]\nfor _ in range(40): v = [v, v]\nv")
    assert result.text.count("cut at 100") == 2
    assert len(result.text) < 300


async def test_odd_values_become_json(run):
    result = await run("import datetime\n[{1}, b'a', float('nan'), datetime.date(2030, 1, 2)]")
    assert result.value == [[1], "a", None, "2030-01-02"]


async def test_a_killed_worker_gives_an_error_and_the_next_program_runs(runtime, run):
    runtime.register(tool("kill", handler=lambda call: [worker.kill() for worker in workers()]))
    assert "sandbox failed" in (await run("await tools.kill()\nwhile True: pass")).text
    assert (await run("1 + 1")).value == 2


@pytest.mark.parametrize("limits", [Limits(run_seconds=500, programs=1)])
@pytest.mark.parametrize("then", ["await task", "await asyncio.sleep(0.01)\nwhile True: pass"])
async def test_cancelling_a_program_cancels_its_calls_and_frees_its_worker(run, hang, then):
    task = asyncio.create_task(
        run(f"import asyncio\ntask = asyncio.create_task(tools.hang())\n{then}")
    )
    await asyncio.to_thread(wait_until, lambda: hang)
    await asyncio.sleep(0.05)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert hang == ["started", "ended"]
    assert (await run("1 + 1")).value == 2


async def test_a_failed_gather_leaves_no_call_running(run, hang):
    assert (await run("import asyncio\nawait asyncio.gather(tools.hang(), tools.nope())")).is_error
    assert hang == ["started", "ended"]


@pytest.mark.parametrize("limits", [Limits(programs=2)])
async def test_programs_beyond_the_pool_wait_their_turn(run):
    results = await asyncio.gather(*(run(f"import time\ntime.sleep(0.1)\n{n}") for n in range(6)))
    assert [result.value for result in results] == list(range(6))


async def test_a_sub_agent_started_by_a_program_may_run_its_own(runtime, run):
    async def delegate(call):
        with runtime.agents.create("sub", call.agent) as sub:
            return await runtime.execute("run_code", {"code": "6 * 7"}, sub)

    runtime.register(tool("delegate", handler=delegate))
    assert (await run("await tools.delegate()")).value == 42


async def test_the_pool_is_reused_and_closed_on_unload(runtime, code, run):
    await run("x = 1")
    pool = workers()
    assert "NameError" in (await run("x")).text
    assert workers() == pool != []
    running = asyncio.create_task(run("while True: pass"))
    await asyncio.sleep(0.1)
    code.unload()
    assert (await running).error_code == "failed"
    assert wait_until(lambda: not workers())
    assert runtime.get("run_code") is None


async def test_each_agent_has_a_mode(runtime, code, family):
    both, coder, native = family
    code.set_mode(coder, "code")
    code.set_mode(native, "native")
    program = {"code": "await tools.read()"}
    with Palette(runtime, {"always_visible": ["read"]}):
        assert sees(runtime, both) == ["read", "run_code", "tool_search"]
        assert sees(runtime, coder) == ["run_code"]
        assert sees(runtime, native) == ["read", "tool_search"]
        assert "use run_code" in (await runtime.execute("read", {}, coder)).text
        assert (await runtime.execute("run_code", program, coder)).value == "ran read"
        assert (await runtime.execute("run_code", program, native)).is_error
        assert code.sdk(coder) in runtime.instructions(coder)
        assert "async def" not in runtime.instructions(native)


@pytest.mark.slow
def test_processes_that_exit_right_after_a_program_exit_cleanly():
    script = """
from palette import ToolRuntime
from palette.code_mode import CodeMode
CodeMode(runtime := ToolRuntime()).load()
runtime.tool(lambda: 1, name="one")
assert runtime.execute_sync("run_code", {"code": "await tools.one()"}).value == 1
"""
    with ThreadPoolExecutor(2) as pool:
        assert {run.returncode for run in pool.map(python, ["-c"] * 6, [script] * 6)} == {0}


class ThroughPrograms(RuntimeDriver):
    def __init__(self, palette):
        super().__init__(palette)
        self.code = CodeMode(palette.runtime, mode="code")
        self.code.load()

    def sees(self, agent_id):
        sdk = {}
        exec(self.code.sdk(agent_id), sdk)
        return vars(sdk["Tools"])

    def call(self, agent_id, name, arguments):
        super().call(
            agent_id, "run_code", {"code": f"await tools.{name}(**{json.dumps(arguments)})"}
        )

    def close(self):
        self.code.unload()


class TestIsolation(IsolationSuite):
    driver = ThroughPrograms
    histories = 5


LACKING = [
    "def numbers():\n    yield 1\n[*numbers()]",
    "x = 1\ndel x",
    "class Failure(Exception): ...",
    "class A:\n    @staticmethod\n    def f(): ...",
    "max({'a': 1}, key={'a': 1}.get)",
    "next(n for n in [1])",
    "any(1 / n for n in [1, 0])",
    "import re\nre.sub('a', lambda found: 'b', 'a')",
    "import re\nre.VERBOSE",
    "import asyncio\nawait asyncio.gather(return_exceptions=True)",
    "from asyncio import wait_for",
    "from collections import OrderedDict",
    "from datetime import UTC",
    *(f"import {module}" for module in ("string", "operator", "urllib")),
]


async def test_the_sandbox_has_and_lacks_what_the_docs_say(run):
    common = """
import json, math, re
from collections import Counter, defaultdict
from datetime import date, timedelta
day = date(2030, 1, 1) + timedelta(days=math.floor(1.5))
[json.loads("1"), re.findall("a", "aa"), Counter("aa")["a"], defaultdict(int)[0], day.isoformat()]
"""
    assert (await run(common)).value == [1, ["a", "a"], 2, 0, "2030-01-02"]
    assert [program for program in LACKING if not (await run(program)).is_error] == []


async def test_a_call_says_whether_a_program_made_it(runtime, agent):
    seen = {}
    runtime.signals.tool_called.connect(lambda _, call, result: seen.update({call.name: call}))
    runtime.register(tool("relay", handler=lambda call: agent.execute_sync("bash")))
    with CodeMode(runtime):
        await agent.execute("run_code", {"code": "await tools.relay()"})
    assert [name for name, call in seen.items() if call.in_program] == ["relay"]


def test_in_code_only_mode_a_tool_resolves_as_not_declared(runtime, agent):
    with CodeMode(runtime, mode="code"), runtime.batch():
        declared = [runtime.resolver(agent).resolve(name).declared for name in ("read", "run_code")]
    assert declared == [False, True]
