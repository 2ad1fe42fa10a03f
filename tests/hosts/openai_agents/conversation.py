import asyncio
import json

import agents
from openai.types import responses

from palette.hosts.openai_agents import PaletteAgent, PaletteRunner
from tests.hosts import errors
from tests.hosts.routes import Seen, palette_for, turns_for

agents.set_tracing_disabled(True)


class Model(agents.Model):
    """Stateless: it plays the first turn that the input has no call of."""

    def __init__(self, turns, seen=None):
        self.turns, self.seen = turns, seen or Seen()

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        items = [] if isinstance(input, str) else input
        self.seen.requests.append((model_settings, [t.name for t in tools]))
        self.seen.results = [
            i["output"]
            for i in items
            if i.get("type") == "function_call_output" and i["call_id"] != "search"
        ]
        made = {i.get("call_id") for i in items}
        turn = next((t for t in self.turns if t[0][0] not in made), [])
        self.seen.steps += not (turn and turn[0][0] == "search")
        await asyncio.sleep(0)
        output = [
            responses.ResponseFunctionToolCall(
                type="function_call", call_id=i, name=n, arguments=json.dumps(a), status="completed"
            )
            for i, n, a in turn
        ]
        text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
        done = responses.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        )
        return agents.ModelResponse(output or [done], agents.Usage(requests=1), None)

    async def stream_response(self, *arguments, **options):
        output = (await self.get_response(*arguments, **options)).output
        response = responses.Response.model_construct(id="r", output=output, usage=None)
        yield responses.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def build(route, palette, tools, turns, seen, **options):
    model = Model(turns_for(route, turns), seen)
    if route == "plain":
        return agents.Agent(name="a", model=model, tools=tools, **options), agents.Runner
    return PaletteAgent(
        name="a",
        model=model,
        palette=palette,
        hidden_tools=tools,
        fixed=route == "fixed",
        **options,
    ), PaletteRunner


def play(route, tools, *turns, decide=None, run=None, runtime=None, events=None, **options):
    seen = Seen()

    async def once(runner, agent, input):
        if events is None:
            return await runner.run(agent, input, **run or {})
        result = runner.run_streamed(agent, input, **run or {})
        events.extend([event async for event in result.stream_events()])
        return result

    async def main():
        with palette_for(runtime) as palette:
            agent, runner = build(route, palette, tools, turns, seen, **options)
            result = await once(runner, agent, "Go.")
            while result.interruptions:
                seen.asked += len(result.interruptions)
                if not decide or seen.asked > 5:
                    break
                state = result.to_state()
                for item in result.interruptions:
                    decide(state, item)
                result = await once(runner, agent, state)
            seen.final, seen.raw = result.final_output, result

    try:
        asyncio.run(main())
    except agents.AgentsException as error:
        errors.record(error)
        seen.error = type(error).__name__
    return seen
