"""Pydantic AI's other ways to run an agent: from a browser, durably and in real time."""

import json

import pytest
from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, Tool
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.exceptions import UserError
from pydantic_ai.realtime import RealtimeModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from palette import Ask
from palette.hosts.pydantic_ai import PaletteCapability
from tests.hosts.frameworks import Script, pydantic_model, search

USER = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "Go."}]}


async def post(agent, messages):
    body = json.dumps({"trigger": "submit-message", "id": "chat", "messages": messages})
    adapter = VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body.encode()), sdk_version=6)
    return [
        each.model_dump(by_alias=True, exclude_none=True) async for each in adapter.run_stream()
    ]


def approved_in_a_browser(chunks):
    """Build the assistant's message from the stream, as a chat UI does, and approve its call."""
    calls = {}
    for chunk in chunks:
        call = calls.setdefault(chunk["toolCallId"], {}) if "toolCallId" in chunk else {}
        if chunk["type"] == "tool-input-available":
            call |= {key: chunk[key] for key in ("toolCallId", "input")}
            call["type"] = f"tool-{chunk['toolName']}"
            call["callProviderMetadata"] = chunk.get("providerMetadata")
        elif chunk["type"] == "tool-output-available":
            call |= {"state": "output-available", "output": chunk["output"]}
        elif chunk["type"] == "tool-approval-request":
            call["state"] = "approval-responded"
            call["approval"] = {"id": chunk["approvalId"], "approved": True}
    parts = [part for call in calls.values() for part in ({"type": "step-start"}, call)]
    return {"id": "2", "role": "assistant", "parts": parts}


@pytest.mark.parametrize("asker", ["framework", "guard"])
async def test_a_call_that_is_approved_in_a_browser_runs(runtime, load, asker):
    paid = []
    pay = Tool(lambda cents: paid.append(cents), name="pay", requires_approval=asker == "framework")
    runtime.guard(lambda call: Ask("Sure?") if (asker, call.name) == ("guard", "pay") else None)
    agent = Agent(
        pydantic_model(Script(search("pay"), ("pay", {"cents": 5}))),
        capabilities=[PaletteCapability(load(), toolsets=[FunctionToolset([pay])])],
        output_type=[str, DeferredToolRequests],
    )
    await post(agent, [USER, approved_in_a_browser(await post(agent, [USER]))])
    assert paid == [5]


def test_durable_execution_is_refused_when_the_agent_is_made(load):
    capabilities = [PaletteCapability(load()), TemporalDurability()]
    with pytest.raises(UserError, match="Give this agent its toolsets directly"):
        Agent(pydantic_model(Script()), name="agent", capabilities=capabilities)


async def test_a_realtime_session_is_refused_before_it_connects(load):
    class Voice(RealtimeModel):
        model_name, system = "voice", "test"

        def connect(self, **_):
            raise AssertionError("It connected.")

    with pytest.raises(UserError, match="realtime"):
        async with Agent(capabilities=[PaletteCapability(load())]).realtime(Voice()).session():
            pass
