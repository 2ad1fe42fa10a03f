"""Pydantic AI with a scripted model."""

import json
import sys
from typing import Any

from palette.hosts.pydantic_ai import PaletteCapability  # first: its import error names the extra

# isort: split
import pydantic_ai
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from palette.testing.drivers.live import (
    LiveDriver,
    Model,
    Outcome,
    Scenario,
    Step,
    calls_of,
    is_cut_off,
)

__all__ = ["PydanticAiDriver"]


def scripted(model: Model) -> FunctionModel:
    async def ask(messages: Any, info: Any) -> list[tuple[str, str, Any]]:
        # The framework may follow the results with its own notice of new tools.
        results = [
            str(part.content) for part in messages[-1].parts if hasattr(part, "tool_call_id")
        ]
        names = [tool.name for tool in info.function_tools]
        calls = [call for message in messages for call in getattr(message, "tool_calls", ())]
        earlier = [(call.tool_name, call.args_as_dict()) for call in calls]
        return await calls_of(model, Step(names, info.instructions, "".join(results[-1:]), earlier))

    async def respond(messages: Any, info: Any) -> pydantic_ai.ModelResponse:
        calls = await ask(messages, info)
        parts: list[Any] = [pydantic_ai.ToolCallPart(name, given, id) for id, name, given in calls]
        return pydantic_ai.ModelResponse(
            parts or [pydantic_ai.TextPart("done")],
            finish_reason="length" if is_cut_off(calls) else "stop",
        )

    async def stream(messages: Any, info: Any) -> Any:
        calls = await ask(messages, info)
        deltas = [
            DeltaToolCall(name, json.dumps(given), tool_call_id=id) for id, name, given in calls
        ]
        yield dict(enumerate(deltas)) or "done"

    return FunctionModel(respond, stream_function=stream)


async def play(scenario: Scenario) -> Outcome:
    framework_tools = [
        pydantic_ai.Tool(f, requires_approval=f.__name__ in scenario.gated) for f in scenario.hidden
    ]
    capability = PaletteCapability(
        scenario.palette,
        toolsets=[pydantic_ai.FunctionToolset(framework_tools)],
        **scenario.settings,
    )
    agent: Any = pydantic_ai.Agent(
        scripted(scenario.model),
        tools=scenario.plain,
        capabilities=[capability],
        retries=sys.maxsize,  # the suites call forbidden tools on purpose, again and again
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    stored, waiting = scenario.history or ("[]", [])
    options: dict[str, Any] = {
        "message_history": ModelMessagesTypeAdapter.validate_json(stored),
        "deps": scenario.user,
        "usage_limits": pydantic_ai.UsageLimits(request_limit=None),
    }
    if scenario.approve is None:
        options["user_prompt"] = "Go."
    else:
        approvals: Any = dict.fromkeys(waiting, scenario.approve)
        options["deferred_tool_results"] = pydantic_ai.DeferredToolResults(approvals=approvals)
    if scenario.stream:
        async with agent.run_stream(**options) as result:
            output = await result.get_output()
    else:
        result = await agent.run(**options)
        output = result.output
    waiting = [call.tool_call_id for call in getattr(output, "approvals", ())]
    return Outcome((result.all_messages_json(), waiting), bool(waiting))


class PydanticAiDriver(LiveDriver):
    """Drives `palette.hosts.pydantic_ai`. Set `fixed` in a subclass for a fixed list."""

    play = staticmethod(play)
