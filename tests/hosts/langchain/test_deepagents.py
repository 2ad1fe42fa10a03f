"""deepagents, with a palette for the lead and for its sub-agents."""

from functools import partial

import deepagents
import pytest
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp.server import MCPServer

from palette import PaletteConfig
from palette.hosts.deepagents import create_deep_agent
from palette.hosts.langchain import PaletteMiddleware
from palette.mcp import connect
from palette.reload import Watcher
from palette.testing import IsolationSuite, TenantSuite
from palette.testing.drivers.langchain import LangChainDriver, ScriptedChat
from tests.hosts.script import ROUTES, Script, search

GO = {"messages": "Go."}
call = ROUTES["tool_call"]


def chat(*turns, **fields):
    return ScriptedChat(script=Script(*turns), **fields)


def task(kind="general-purpose"):
    return "task", {"description": "Do it.", "subagent_type": kind}


def results(model):
    return [step.result for step in model.script.steps[1:]]


def whose(runtime: ToolRuntime) -> str:
    """Name the user."""
    return f"of {runtime.context}"


def pay() -> str:
    """Pay a supplier."""
    return "paid"


async def test_the_lead_calls_a_runtime_tool_and_its_own_with_injected_arguments(load):
    model = chat(search("bash", "whose"), call("bash"), call("whose"))
    await create_deep_agent(model, [whose], palette=load()).ainvoke(GO, context="Ada")
    assert results(model)[1:] == ["ran bash", "of Ada"]
    assert {"bash", "whose"}.isdisjoint(model.script.steps[-1].tools)


async def test_the_default_sub_agent_is_a_child_and_passes_the_guards(runtime, load):
    parents = []

    @runtime.guard
    def no_payments(call):
        parents.append(call.agent.parent)
        return "No payments." if call.name == "pay" else None

    model = chat(task(), search("pay"), call("pay"))
    await create_deep_agent(model, [pay], palette=load()).ainvoke(GO)
    assert "No payments." in results(model)[2] and parents and all(parents)


async def test_a_sub_agent_with_tools_of_its_own_does_not_get_the_leads(load):
    clerk = chat(search("pay", "whose"))
    spec = {
        "name": "clerk",
        "description": "",
        "system_prompt": "",
        "model": clerk,
        "tools": [whose],
    }
    await create_deep_agent(chat(task("clerk")), [pay], palette=load(), subagents=[spec]).ainvoke(
        GO
    )
    assert "Name the user." in results(clerk)[0] and "Pay a supplier." not in results(clerk)[0]


async def test_hidden_tools_do_not_count_against_the_context_window(load):
    fields = {"description": "Build a report. " * 60, "args_schema": {}, "func": pay}
    tools = [StructuredTool(name=f"report_{number}", **fields) for number in range(300)]
    model = chat(profile={"max_input_tokens": 30_000})
    await create_deep_agent(model, tools, palette=load()).ainvoke(GO)
    assert len(model.script.steps) == 1


async def test_file_permissions_and_interrupt_on_hold_in_the_default_sub_agent(load, tmp_path):
    write = "write_file", {"file_path": "/notes.txt", "content": "Hi."}
    model = chat(task(), write, search("pay"), call("pay"))
    agent = create_deep_agent(
        model,
        [pay],
        palette=load(),
        backend=FilesystemBackend(root_dir=tmp_path, virtual_mode=True),
        permissions=[deepagents.FilesystemPermission(["write"], ["/**"], "deny")],
        interrupt_on={"pay": True},
        checkpointer=InMemorySaver(),
    )
    thread = {"configurable": {"thread_id": "1"}}
    assert "__interrupt__" in await agent.ainvoke(GO, thread)
    assert "paid" not in results(model) and not [*tmp_path.iterdir()]
    await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert "paid" in results(model)


async def test_reading_a_skill_loads_its_tools_unless_they_are_forbidden(runtime, load, tmp_path):
    (folder := tmp_path / "skills" / "billing").mkdir(parents=True)
    head = "name: billing\ndescription: Bills.\nmetadata:\n  include_tools: pay bash"
    (folder / "SKILL.md").write_text(f"---\n{head}\n---\nBe exact.")
    model = chat(
        ("read_file", {"file_path": "/skills/billing/SKILL.md"}), call("pay"), call("bash")
    )
    await create_deep_agent(
        model,
        [pay],
        palette=load(),
        setup=lambda agent: runtime.restrict(agent, deny=["bash"]),
        backend=FilesystemBackend(root_dir=tmp_path, virtual_mode=True),
        skills=["/skills/"],
    ).ainvoke(GO)
    skill, paid, refused = results(model)
    assert "Be exact." in skill and "Pay a supplier." in skill
    assert paid == "paid" and "Unknown tool" in refused


async def test_a_return_direct_tool_beside_another_hidden_one_does_not_end_the_run(load):
    final = StructuredTool.from_function(pay, name="finish", return_direct=True)
    model = chat(search("finish", "pay"), [call("finish"), call("pay")])
    state = await create_deep_agent(model, [final, pay], palette=load()).ainvoke(GO)
    assert state["messages"][-1].text == "done"


async def test_a_reviewer_can_redirect_a_call_to_another_hidden_tool(load):
    other = StructuredTool.from_function(lambda: "quoted", name="quote", description="Quote.")
    model, thread = chat(search("pay"), call("pay")), {"configurable": {"thread_id": "1"}}
    options = {"interrupt_on": {"pay": True}, "checkpointer": InMemorySaver()}
    agent = create_deep_agent(model, [pay, other], palette=load(), **options)
    await agent.ainvoke(GO, thread)
    edit = {"type": "edit", "edited_action": {"name": "quote", "args": {}}}
    await agent.ainvoke(Command(resume={"decisions": [edit]}), thread)
    assert "quoted" in results(model)[-1]


async def test_a_dangling_call_in_the_history_is_still_patched(load):
    dangling = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "1", "name": "pay", "args": {}}],
    }
    messages = [("user", "Go."), dangling, ("user", "Stop.")]
    state = await create_deep_agent(chat(), palette=load()).ainvoke({"messages": messages})
    assert [each.type for each in state["messages"]] == ["human", "ai", "tool", "human", "ai"]


async def test_langchains_own_middleware_may_come_first_but_no_subclass_of_it(load):
    class Stricter(ToolRetryMiddleware):
        pass

    ours, model = partial(PaletteMiddleware, load()), chat(search("bash"), call("bash"))
    await create_agent(model, middleware=[ToolRetryMiddleware(), ours()]).ainvoke(GO)
    assert results(model)[-1] == "ran bash"
    with pytest.raises(ValueError, match="Stricter is listed before"):
        await create_agent(chat(), middleware=[Stricter(), ours()]).ainvoke(GO)


class DeepDriver(LangChainDriver):
    fixed = True

    def graph(self, model, tools, checkpointer, options):
        (direct := AgentMiddleware()).tools = tools
        return create_deep_agent(model, middleware=[direct], checkpointer=checkpointer, **options)


@pytest.mark.slow
class TestIsolation(IsolationSuite):
    driver, histories, configs = DeepDriver, 2, (PaletteConfig(),)


@pytest.mark.slow
class TestTenants(TenantSuite):
    driver = DeepDriver


async def test_a_sub_agent_calls_a_watched_tool_and_a_servers(runtime, load, tmp_path):
    (module := tmp_path / "tools.py").write_text("def greet(): return 'hello'")
    (server := MCPServer("shop")).tool()(pay)
    names, palette = ("greet", "mcp__shop__pay"), load()
    worker = chat(search(*names), *map(call, names))
    spec = {"name": "worker", "description": "Works.", "system_prompt": "Work.", "model": worker}
    lead = create_deep_agent(chat(task("worker")), palette=palette, subagents=[spec])
    async with Watcher(palette, tools=[module]), connect(runtime, {"shop": server}):
        await lead.ainvoke(GO)
    assert results(worker)[1:] == ["hello", "paid"]
