"""The OpenAI Agents SDK with a scripted model."""

import json
from typing import Any

# Imported first, because its import error names the extra to install.
from palette.hosts.openai_agents import PaletteAgent, PaletteRunner

# isort: split
import agents
from openai.types import responses

from palette.testing.drivers.live import (
    CutOff,
    LiveDriver,
    Model,
    Outcome,
    Scenario,
    Step,
    calls_of,
)

__all__ = ["OpenAiAgentsDriver"]


class ScriptedModel(agents.Model):
    def __init__(self, model: Model) -> None:
        self._model = model

    async def get_response(self, *arguments: Any, **options: Any) -> agents.ModelResponse:
        keys = (
            "system_instructions",
            "input",
            "model_settings",
            "tools",
            "output_schema",
            "handoffs",
        )
        asked = dict(zip(keys, arguments, strict=False)) | options
        names = [t.name for t in asked["tools"]] + [each.tool_name for each in asked["handoffs"]]
        items = asked["input"]
        earlier = [
            (item["name"], _decoded(item["arguments"])) for item in items if "arguments" in item
        ]
        step = Step(names, asked["system_instructions"], str(items[-1].get("output", "")), earlier)
        output: list[Any] = [
            responses.ResponseFunctionToolCall(
                type="function_call",
                call_id=id,
                name=name,
                arguments=given if isinstance(given, str) else json.dumps(given),
                status="incomplete" if isinstance(given, CutOff) else "completed",
            )
            for id, name, given in await calls_of(self._model, step)
        ]
        text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
        done = responses.ResponseOutputMessage(
            id="message", type="message", role="assistant", status="completed", content=[text]
        )
        return agents.ModelResponse(output or [done], agents.Usage(), None)

    async def stream_response(self, *arguments: Any, **options: Any) -> Any:
        output = (await self.get_response(*arguments, **options)).output
        response = responses.Response.model_construct(id="response", output=output, usage=None)
        yield responses.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def _decoded(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


async def play(scenario: Scenario) -> Outcome:
    agent = PaletteAgent(
        name="agent",
        model=ScriptedModel(scenario.model),
        tools=[*map(agents.function_tool, scenario.plain)],
        palette=scenario.palette,
        hidden_tools=[
            agents.function_tool(f, needs_approval=f.__name__ in scenario.gated)
            for f in scenario.hidden
        ],
        **scenario.settings,
    )
    options: dict[str, Any] = {
        "max_turns": None,
        "run_config": agents.RunConfig(tracing_disabled=True),
    }
    context = {"user": scenario.user}
    input: Any
    if scenario.approve is None:
        input = [*json.loads(scenario.history or "[]"), {"role": "user", "content": "Go."}]
        options["context"] = context
    else:
        input = await agents.RunState.from_string(agent, scenario.history, context_override=context)
        for call in input.get_interruptions():
            if scenario.approve:
                input.approve(call)
            else:
                input.reject(call)
    result: Any
    if scenario.stream:
        result = PaletteRunner.run_streamed(agent, input, **options)
        async for _ in result.stream_events():
            pass
    else:
        result = await PaletteRunner.run(agent, input, **options)
    if result.interruptions:
        return Outcome(result.to_state().to_string(), paused=True)
    return Outcome(json.dumps(result.to_input_list()), paused=False)


class OpenAiAgentsDriver(LiveDriver):
    """Drives `palette.hosts.openai_agents`. Set `fixed` in a subclass for a fixed list."""

    play = staticmethod(play)
