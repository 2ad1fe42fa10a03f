"""Strands Agents with a scripted model."""

import json
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from palette.hosts.strands import PalettePlugin  # first: its import error names the extra

# isort: split
import strands
from strands.agent.conversation_manager import NullConversationManager
from strands.hooks import BeforeToolCallEvent

from palette.testing.drivers.live import LiveDriver, Model, Outcome, Scenario, Step, calls_of

__all__ = ["StrandsDriver"]


class ScriptedModel(strands.models.Model):
    def __init__(self, model: Model) -> None:
        self._model = model

    def update_config(self, **config: Any) -> None:
        """Do nothing, as a scripted model has no settings."""

    def get_config(self) -> Any:
        return {}

    def structured_output(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("A scripted model gives no structured output.")

    async def stream(
        self, messages: Any, tool_specs: Any = None, system_prompt: Any = None, **options: Any
    ) -> Any:
        last = messages[-1]["content"][-1].get("toolResult", {}).get("content", ())
        result = "".join(str(value) for block in last for value in block.values())
        uses = [block["toolUse"] for m in messages for block in m["content"] if "toolUse" in block]
        names = [spec["name"] for spec in tool_specs or ()]
        step = Step(names, system_prompt, result, [(use["name"], use["input"]) for use in uses])
        for event in reply_events(await calls_of(self._model, step)):
            yield event


def reply_events(calls: Sequence[tuple[str, str, Any]]) -> Iterator[Any]:
    """Yield the stream of a reply that makes these calls, or of a final text if there are none."""
    yield {"messageStart": {"role": "assistant"}}
    for id, name, given in calls:
        yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(given)}}}}
        yield {"contentBlockStop": {}}
    if not calls:
        yield {"contentBlockDelta": {"delta": {"text": "done"}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


async def play(scenario: Scenario) -> Outcome:
    def gate(event: Any) -> None:
        if event.tool_use["name"] in scenario.gated and event.interrupt("gate") is not True:
            event.cancel_tool = "It was not approved."

    agent: Any = strands.Agent(
        model=ScriptedModel(scenario.model),
        tools=[*map(strands.tool, scenario.plain)],
        plugins=[PalettePlugin(scenario.palette, tools=scenario.hidden, **scenario.settings)],
        conversation_manager=NullConversationManager(),
        callback_handler=None,
    )
    agent.hooks.add_callback(BeforeToolCallEvent, gate)
    prompt: Any = "Go."
    if scenario.history:
        snapshot, waiting = pickle.loads(scenario.history)
        agent.load_snapshot(snapshot)
        answers = [{"interruptId": id, "response": scenario.approve} for id in waiting]
        prompt = [{"interruptResponse": answer} for answer in answers] or prompt
    state = {"user": scenario.user}
    if scenario.stream:
        events = [event async for event in agent.stream_async(prompt, invocation_state=state)]
        result = events[-1]["result"]
    else:
        result = await agent.invoke_async(prompt, invocation_state=state)
    waiting = [interrupt.id for interrupt in result.interrupts or ()]
    return Outcome(pickle.dumps((agent.take_snapshot(preset="session"), waiting)), bool(waiting))


class StrandsDriver(LiveDriver):
    """Drives `palette.hosts.strands`. Set `fixed` in a subclass for a fixed list."""

    play = staticmethod(play)
