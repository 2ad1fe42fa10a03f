"""Google's ADK with a scripted model."""

from typing import Any

from palette.hosts.adk import PaletteToolset  # first: its import error names the extra

# isort: split
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools import FunctionTool
from google.genai import types

from palette.testing.drivers.live import LiveDriver, Outcome, Scenario, Step, calls_of, is_cut_off

__all__ = ["AdkDriver"]

_CONFIRMATION = "adk_request_confirmation"


class ScriptedLlm(BaseLlm):
    model: str = "scripted"
    script: Any

    async def generate_content_async(self, llm_request: Any, stream: bool = False) -> Any:
        config = llm_request.config
        last = llm_request.contents[-1].parts[-1].function_response
        names = [each.name for tool in config.tools or () for each in tool.function_declarations]
        result = "".join(map(str, last.response.values())) + str(last.parts or "") if last else ""
        earlier = [
            p.function_call for c in llm_request.contents for p in c.parts if p.function_call
        ]
        step = Step(names, config.system_instruction, result, [(c.name, c.args) for c in earlier])
        calls = await calls_of(self.script, step)
        parts = [
            types.Part(function_call=types.FunctionCall(id=i, name=n, args=a)) for i, n, a in calls
        ]
        yield LlmResponse(
            content=types.Content(role="model", parts=parts or [types.Part(text="done")]),
            finish_reason=types.FinishReason("MAX_TOKENS" if is_cut_off(calls) else "STOP"),
        )


async def play(scenario: Scenario) -> Outcome:
    framework_tools = [
        FunctionTool(f, require_confirmation=f.__name__ in scenario.gated) for f in scenario.hidden
    ]
    tools: list[Any] = [
        *scenario.plain,
        PaletteToolset(scenario.palette, tools=framework_tools, **scenario.settings),
    ]
    agent = LlmAgent(name="agent", model=ScriptedLlm(script=scenario.model), tools=tools)
    return await play_agent(agent, scenario)


async def play_agent(agent: Any, scenario: Scenario, **options: Any) -> Outcome:
    sessions, user = InMemorySessionService(), scenario.user or "user"
    session = await sessions.create_session(app_name="app", user_id=user, session_id="1")
    for event in Session.model_validate_json(scenario.history).events if scenario.history else ():
        await sessions.append_event(session, event)
    parts = [types.Part(text="Go.")]
    if scenario.approve is not None:
        answer = {"confirmed": scenario.approve}
        response = types.FunctionResponse(
            id=_confirmation_ids(session.events)[-1], name=_CONFIRMATION, response=answer
        )
        parts = [types.Part(function_response=response)]
    runner = Runner(app_name="app", agent=agent, session_service=sessions, **options)
    mode = StreamingMode.SSE if scenario.stream else StreamingMode.NONE
    run = runner.run_async(
        user_id=user,
        session_id="1",
        new_message=types.Content(role="user", parts=parts),
        run_config=RunConfig(streaming_mode=mode),
    )
    events = [event async for event in run]
    stored: Any = await sessions.get_session(app_name="app", user_id=user, session_id="1")
    return Outcome(stored.model_dump_json(), bool(_confirmation_ids(events)))


def _confirmation_ids(events: Any) -> list[str]:
    return [
        call.id for e in events for call in e.get_function_calls() if call.name == _CONFIRMATION
    ]


class AdkDriver(LiveDriver):
    """Drives `palette.hosts.adk`. Set `fixed` in a subclass for a fixed list."""

    play = staticmethod(play)
