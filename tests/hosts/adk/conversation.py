import asyncio
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.memory import InMemoryMemoryService
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from palette.hosts.adk import PaletteToolset
from tests.hosts import errors
from tests.hosts.routes import Seen, palette_for, turns_for


class Model(BaseLlm):
    model: str = "scripted"
    turns: Any
    seen: Any
    made: Any = None

    async def generate_content_async(self, llm_request, stream=False):
        parts = [p for c in llm_request.contents for p in c.parts or ()]
        self.seen.requests.append(llm_request)
        self.seen.results = [
            r.response if not r.parts else (r.response, len(r.parts))
            for p in parts
            if (r := p.function_response) and r.name != "tool_search"
        ]
        made = {p.function_call.id for p in parts if p.function_call}
        turn = next((t for t in self.turns if t[0][0] not in made), [])
        self.seen.steps += not (turn and turn[0][0] == "search")
        await asyncio.sleep(0.01)
        calls = [
            types.Part(function_call=types.FunctionCall(id=i, name=n, args=a)) for i, n, a in turn
        ]
        yield LlmResponse(
            content=types.Content(role="model", parts=calls or [types.Part(text="done")]),
            finish_reason="STOP",
        )


def build(route, palette, tools, turns, seen, parent=None, **options):
    if route != "plain":
        tools = [PaletteToolset(palette, tools=tools, fixed=route == "fixed", parent=parent)]
    return LlmAgent(
        name="a", model=Model(turns=turns_for(route, turns), seen=seen), tools=tools, **options
    )


def runner_for(agent, **options):
    return Runner(
        app_name="app",
        agent=agent,
        session_service=InMemorySessionService(),
        artifact_service=InMemoryArtifactService(),
        memory_service=InMemoryMemoryService(),
        auto_create_session=True,
        **options,
    )


def say(*parts):
    return types.Content(role="user", parts=[*parts] or [types.Part(text="Go.")])


def play(
    route, tools, *turns, decide=None, wrap=None, plugins=None, run=None, runtime=None, **options
):
    """`decide(call)` gives the response to a request for a confirmation or a credential."""
    seen = Seen(raw=[])

    async def main():
        with palette_for(runtime) as palette:
            agent = build(route, palette, tools, turns, seen, **options)
            runner, message = runner_for(wrap(agent) if wrap else agent, plugins=plugins), say()
            while message:
                events = [
                    e
                    async for e in runner.run_async(
                        user_id="u", session_id="s", new_message=message, **run or {}
                    )
                ]
                seen.raw += events
                asks = [
                    c
                    for e in events
                    for c in e.get_function_calls()
                    if c.name.startswith("adk_request")
                ]
                seen.asked += len(asks)
                answers = [
                    types.Part(
                        function_response=types.FunctionResponse(
                            id=c.id, name=c.name, response=decide(c)
                        )
                    )
                    for c in asks
                    if decide and seen.asked < 5
                ]
                message = answers and say(*answers)
            session = await runner.session_service.get_session(
                app_name="app", user_id="u", session_id="s"
            )
            seen.final = {k: v for k, v in session.state.items() if not k.startswith("palette")}

    try:
        asyncio.run(main())
    except Exception as error:
        errors.record(error)
        seen.error = f"{type(error).__name__}: {error}"
    return seen
