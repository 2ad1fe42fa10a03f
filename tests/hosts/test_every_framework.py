import asyncio

import pytest

from palette import ImageContent, Tool, ToolResult
from palette.code_mode import CodeMode
from tests.helpers import PIXEL, tool
from tests.hosts.frameworks import (
    Script,
    run_langchain,
    run_langchain_sync,
    run_pydantic_ai,
    search,
)

ASYNC = pytest.mark.parametrize("run", [run_pydantic_ai, run_langchain])


@pytest.fixture(params=[run_pydantic_ai, run_langchain, run_langchain_sync])
def run(request, runtime):
    yield request.param
    assert not [*runtime.agents]


def double(number: int) -> int:
    """Multiply by two."""
    return number * 2


async def test_a_run_searches_and_calls_what_it_found(run, load):
    await run(load(), model := Script(("tool_search", {"query": "email"}), ("send_mail", {})))
    first, second, third = model.steps
    assert first.tools == ["read", "tool_search"]
    assert second.tools == ["read", "tool_search", "send_mail"]
    assert third.result == "ran send_mail"
    assert "other (5)" in first.system and first.system == third.system


async def test_guesses_neither_run_nor_end_the_run(runtime, run, load):
    ran = []
    runtime.register(tool("wipe", handler=ran.append))
    await run(load(), model := Script(*[("wipe", {})] * 4, search("wipe"), ("wipe", {})))
    assert len(ran) == 1 and len(model.steps) == 7


async def test_a_failing_tool_does_not_end_the_run(runtime, run, load):
    runtime.register(tool("fail", handler=lambda call: 1 / 0))
    await run(load(keep=["fail"]), model := Script(*[("fail", {})] * 3))
    assert "ZeroDivisionError" in model.steps[-1].result


async def test_a_follow_up_on_the_stored_history_keeps_the_unlocks(run, load):
    palette = load(max_unlocked=2)
    history = await run(palette, Script(search("bash"), search("resize"), search("book_room")))
    await run(palette, follow_up := Script(("resize", {})), history)
    await run(palette, stranger := Script())
    assert follow_up.steps[0].tools == ["read", "tool_search", "resize", "book_room"]
    assert stranger.steps[0].tools == ["read", "tool_search"]


async def test_a_fixed_list_never_changes_over_steps_and_runs(run, load):
    palette = load()
    model = Script(
        search("bash", "double"), [], ("tool_call", {"name": "double", "arguments": {"number": 4}})
    )
    history = await run(palette, model, fixed=True, hidden=[double])
    await run(palette, model, history, fixed=True, hidden=[double])
    assert {tuple(step.tools) for step in model.steps} == {("read", "tool_search", "tool_call")}
    assert model.steps[-1].result == "8"


async def test_the_frameworks_own_tools_go_under_the_palette(runtime, run, load):
    runtime.guard(lambda call: "too big" if call.arguments.get("number") == 9 else None)
    calls = [("double", {"number": number}) for number in (4, 9, "x")]
    model = Script(calls[0], ("tool_search", {"query": "multiply"}), *calls)
    await run(load(), model, hidden=[double])
    guessed, _, ran, denied, invalid = (step.result for step in model.steps[1:])
    assert "double" not in model.steps[0].tools and guessed != "8"
    assert ran == "8" and "too big" in denied and "Invalid arguments" in invalid
    assert runtime.get("double") is None


async def test_a_program_calls_the_frameworks_tools(runtime, run, load):
    code = "await tools.tool_search(query='multiply')\nawait tools.double(number=21)"
    with CodeMode(runtime):
        await run(load(), model := Script(("run_code", {"code": code})), hidden=[double])
    assert "async def tool_search" in model.steps[0].system
    assert model.steps[1].result.startswith("42")


async def test_one_runs_own_tools_are_not_anothers(runtime, run, load):
    palette, child = load(keep=["delegate"]), Script(search("double"))
    runtime.register(tool("delegate", handler=lambda call: run(palette, child)))
    await run(palette, Script(("delegate", {})), hidden=[double])
    assert "No tool is named: double" in child.steps[1].result


@pytest.mark.parametrize("owner", ["runtime", "plain", "hidden"])
async def test_parallel_sub_agents_become_children_and_stay_apart(runtime, run, load, owner):
    palette = load(keep=["delegate"])
    children = {name: Script(search(name), ("read", {})) for name in ("bash", "resize")}
    parents = []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))

    async def delegate(name: str) -> str:
        """Start a sub-agent."""
        await run(palette, children[name])
        return "done"

    def delegate_sync(name: str) -> str:
        """Start a sub-agent."""
        return asyncio.run(delegate(name))

    delegate_sync.__name__ = "delegate"
    function = delegate_sync if run is run_langchain_sync else delegate
    if owner == "runtime":
        runtime.register(Tool.from_function(function))
    model = Script([("delegate", {"name": name}) for name in children])
    await run(palette, model, **({} if owner == "runtime" else {owner: [function]}))
    assert parents[0] is None and parents[1] is parents[2] is not None
    shared = ["delegate"] if owner == "runtime" else []
    for name, child in children.items():
        assert child.steps[-1].tools == [*shared, "read", "tool_search", name]
    assert {"bash", "resize"} <= set(model.steps[-1].tools)


async def test_setup_equips_and_restricts_a_run(runtime, run, load):
    palette = load()

    def setup(agent):
        runtime.restrict(agent, deny=["read"])
        palette.unlock(agent, ["bash"])

    await run(palette, model := Script(), setup=setup)
    assert model.steps[0].tools == ["tool_search", "bash"]


async def test_an_image_reaches_the_model(runtime, run, load):
    image = ImageContent(data=PIXEL, mime_type="image/png")
    runtime.register(tool("shot", handler=lambda call: ToolResult(content=[image])))
    history = await run(load(keep=["shot"]), Script(("shot", {})))
    assert "image/png" in str(history) and "AAAA" in str(history)


async def test_a_run_that_fails_is_disposed(runtime, run, load):
    async def model(step):
        assert len(runtime.agents) == 1
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await run(load(), model, hidden=[double])
    assert not [*runtime.agents] and runtime.get("double") is None


@ASYNC
async def test_a_run_that_is_cancelled_is_disposed(runtime, run, load):
    waiting = asyncio.Event()

    async def wait(call):
        waiting.set()
        await asyncio.sleep(60)

    runtime.register(tool("wait", handler=wait))
    task = asyncio.create_task(run(load(keep=["wait"]), Script(("wait", {}))))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not [*runtime.agents]


async def test_a_sub_agents_tool_does_not_replace_its_callers_namesake(runtime, run, load):
    def other(word: str) -> str:
        """Say it twice."""
        return word * 2

    other.__name__ = "double"
    palette = load(keep=["delegate"])
    runtime.register(tool("delegate", handler=lambda _: run(palette, Script(), hidden=[other])))
    call = ("tool_call", {"name": "double", "arguments": {"number": 4}})
    model = Script(("delegate", {}), search("double"), call)
    await run(palette, model, hidden=[double], fixed=True)
    assert "Multiply by two" in model.steps[2].result and model.steps[3].result == "8"
