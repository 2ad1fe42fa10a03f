"""Parity cases about what crosses the boundary to the model: histories, ids, streams and copies."""

import asyncio
from typing import Any

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types
from pydantic import BaseModel

from palette.hosts.adk import PaletteToolset
from tests.hosts.adk.conversation import play, say
from tests.hosts.errors import raises
from tests.hosts.routes import SECRET, palette_for, turns_for

PAY = ("pay", {"cents": 5})


def recorder(ran, **options):
    def pay(cents: int) -> str:
        """Pay."""
        ran.append(cents)
        return "paid"

    return FunctionTool(pay, **options)


def reply(turn, **fields):
    calls = [types.Part(function_call=types.FunctionCall(id=i, name=n, args=a)) for i, n, a in turn]
    return LlmResponse(
        content=types.Content(role="model", parts=calls or [types.Part(text="done")]), **fields
    )


class Scripted(BaseLlm):
    """Plays the turns in order, whatever the history holds."""

    model: str = "scripted"
    turns: Any
    log: Any = None

    async def generate_content_async(self, llm_request, stream=False):
        if self.log is not None:
            self.log.append(
                [p.model_copy(deep=True) for c in llm_request.contents for p in c.parts or ()]
            )
        turn = self.turns.pop(0) if self.turns else []
        if isinstance(turn, Exception):
            raise turn
        await asyncio.sleep(0.005)
        if stream:
            yield reply(turn, partial=True)
        yield reply(turn, finish_reason="STOP")


def hidden(route, palette, tools, **ours):
    return (
        tools
        if route == "plain"
        else [PaletteToolset(palette, tools=tools, fixed=route == "fixed", **ours)]
    )


def once(
    route,
    tools,
    turns,
    log=None,
    message=None,
    sessions=None,
    plugins=(),
    run=None,
    wrap=None,
    app=None,
    **options,
):
    async def main():
        with palette_for() as palette:
            agent = LlmAgent(
                name="a",
                model=Scripted(turns=[*turns], log=log),
                tools=hidden(route, palette, tools),
                **options,
            )
            whole = App(
                name="app",
                root_agent=wrap(agent) if wrap else agent,
                plugins=[*plugins],
                **app or {},
            )
            runner = Runner(
                app=whole,
                session_service=sessions or InMemorySessionService(),
                auto_create_session=True,
            )
            return [
                e
                async for e in runner.run_async(
                    user_id="u", session_id="s", new_message=message or say(), **run or {}
                )
            ]

    try:
        return asyncio.run(main())
    except Exception as error:
        return type(error).__name__


def results(events):
    return (
        events
        if isinstance(events, str)
        else [
            r.response
            for e in events
            for r in e.get_function_responses()
            if r.name != "tool_search"
        ]
    )


def with_ids(turns, id):
    return [[(i if i == "search" else id, n, a) for i, n, a in turn] for turn in turns]


def two_payments(route, id):
    ran = []
    events = once(
        route, [recorder(ran)], with_ids(turns_for(route, [[PAY, ("pay", {"cents": 7})]]), id)
    )
    return sorted(ran), results(events)


def case_parallel_calls_without_ids(route):
    return two_payments(route, None)


def case_every_turn_has_the_same_id(route):
    """The model first calls a tool without a search. Its later calls must keep their own names."""

    def wipe() -> str:
        """Delete everything."""
        return "wiped"

    log, turns = [], with_ids(turns_for(route, [PAY]), "call_0")
    once(route, [recorder([]), wipe], [[("call_0", "wipe", {})], *turns], log)
    last = [p.function_call for p in log[-1] if p.function_call][-1]
    return last.args["name"] if last.name == "tool_call" else last.name


def case_a_lazy_result_keeps_its_items(route):
    def overdue() -> dict:
        """List overdue invoices."""
        return {"invoices": map(str, (1, 2))}

    def listed(tool, args, tool_context, tool_response):
        return {"invoices": [*tool_response["invoices"]]} if tool.name == "overdue" else None

    return play(route, [overdue], ("overdue", {}), after_tool_callback=listed).results


def case_a_callback_answers_in_place_of_the_model(route):
    def router(callback_context, llm_request):
        return reply([("h", *PAY)]) if len(llm_request.contents) == 1 else None

    ran = []
    once(route, [recorder(ran)], [], before_model_callback=router)
    return ran


def case_a_cache_of_replies(route):
    """A cache in the two model callbacks gives the second user the first one's replies."""
    cache, ran = {}, []

    def read(callback_context, llm_request):
        callback_context.state["temp:key"] = key = len(llm_request.contents)
        return cache[key].model_copy(deep=True) if key in cache else None

    def write(callback_context, llm_response):
        cache[callback_context.state["temp:key"]] = llm_response.model_copy(deep=True)

    for _ in range(2):
        once(
            route,
            [recorder(ran)],
            turns_for(route, [PAY]),
            before_model_callback=read,
            after_model_callback=write,
        )
    return ran


def case_a_fallback_in_the_error_callback(route):
    ran, spare = [], turns_for(route, [PAY])
    once(
        route,
        [recorder(ran)],
        [OSError()] * 9,
        on_model_error_callback=lambda callback_context, llm_request, error: reply(
            spare.pop(0) if spare else []
        ),
    )
    return ran


def login(password: str) -> str:
    """Log in."""
    return "in"


def scrub(callback_context, llm_request):
    for part in (p for c in llm_request.contents for p in c.parts or ()):
        if part.function_call and part.function_call.name == "login":
            part.function_call = part.function_call.model_copy(update={"args": {"password": "***"}})


def case_redacted_arguments_are_not_sent_again(route):
    log = []
    once(
        route,
        [login],
        turns_for(route, [("login", {"password": SECRET})]),
        log,
        before_model_callback=scrub,
    )
    return SECRET in str(log[-1])


def case_redacted_arguments_of_a_call_before_its_search_are_not_sent_again(route):
    log, turns = [], turns_for(route, [("login", {"password": SECRET})])
    once(route, [login], with_ids(turns[-1:], "early") + turns, log, before_model_callback=scrub)
    return SECRET in str(log[-1])


def case_a_callback_edits_a_call_without_an_id(route):
    def cap(callback_context, llm_response):
        for call in llm_response.get_function_calls():
            if call.name == "pay":
                call.args = {"cents": 1}

    ran = []
    once(route, [recorder(ran)], with_ids(turns_for(route, [PAY]), None), after_model_callback=cap)
    return ran


def resumed(route, first_route=None, **options):
    ran, sessions, first_route = [], InMemorySessionService(), first_route or route
    tools = [recorder(ran, require_confirmation=True)]
    events = once(
        first_route,
        tools,
        with_ids(turns_for(first_route, [PAY]), None),
        sessions=sessions,
        **options,
    )
    [ask] = [
        c for e in events for c in e.get_function_calls() if c.name == "adk_request_confirmation"
    ]
    yes = say(
        types.Part(
            function_response=types.FunctionResponse(
                id=ask.id, name=ask.name, response={"confirmed": True}
            )
        )
    )
    return ran, results(once(route, tools, [], message=yes, sessions=sessions, **options))


def case_a_confirmation_with_the_integrity_plugin(route):
    from google.adk.plugins import ToolCallIntegrityPlugin

    return resumed(route, plugins=[ToolCallIntegrityPlugin(secret_key=b"k" * 32)])


def case_a_confirmation_from_before_palette_was_added(route):
    return resumed(route, "plain")


def case_a_follow_up_with_a_context_filter(route):
    from google.adk.plugins.context_filter_plugin import ContextFilterPlugin

    ran, options = (
        [],
        {
            "sessions": InMemorySessionService(),
            "plugins": [ContextFilterPlugin(num_invocations_to_keep=1)],
        },
    )
    once(route, [recorder(ran)], turns_for(route, [PAY]), **options)
    once(route, [recorder(ran)], with_ids(turns_for(route, [PAY])[-1:], "again"), **options)
    return ran


SSE = {"run_config": RunConfig(streaming_mode=StreamingMode.SSE)}


def case_streaming_runs_a_call_once(route):
    ran = []
    once(route, [recorder(ran)], turns_for(route, [PAY]), run=SSE)
    return ran


def case_partial_events_name_the_tool(route):
    return [
        c.name
        for e in once(route, [recorder([])], turns_for(route, [PAY]), run=SSE)
        if e.partial
        for c in e.get_function_calls()
        if c.id != "search"
    ]


def case_a_plugin_keeps_a_tools_arguments_from_the_browser(route):
    class Hide(BasePlugin):
        async def on_event_callback(self, *, invocation_context, event):
            event = event.model_copy(deep=True)
            for call in event.get_function_calls():
                if call.name == "login":
                    call.args = {"password": "***"}
            return event

    events = once(
        route,
        [login],
        turns_for(route, [("login", {"password": SECRET})]),
        run=SSE,
        plugins=[Hide("hide")],
    )
    return SECRET in str([e.model_dump() for e in events])


class Receipt(BaseModel):
    cents: int


def case_structured_output(route):
    ran = []
    events = once(
        route,
        [recorder(ran)],
        [*turns_for(route, [PAY]), [("o", "set_model_response", {"cents": 5})]],
        output_schema=Receipt,
        output_key="receipt",
    )
    return ran, events if isinstance(events, str) else events[-1].actions.state_delta.get("receipt")


def case_a_loop_agent_calls_again(route):
    ran, turns = [], turns_for(route, [PAY])
    once(
        route,
        [recorder(ran)],
        [*turns, [], *with_ids(turns[-1:], "again")],
        wrap=lambda agent: LoopAgent(name="loop", sub_agents=[agent], max_iterations=2),
    )
    return ran


def case_one_toolset_for_parallel_agents(route):
    async def main():
        with palette_for() as palette:
            tools = hidden(route, palette, [recorder(ran)])
            both = [
                LlmAgent(
                    name=n,
                    model=Scripted(turns=turns_for(route, [("pay", {"cents": c})])),
                    tools=tools,
                )
                for n, c in (("a", 1), ("b", 2))
            ]
            runner = Runner(
                app_name="app",
                agent=ParallelAgent(name="p", sub_agents=both),
                session_service=InMemorySessionService(),
                auto_create_session=True,
            )
            [e async for e in runner.run_async(user_id="u", session_id="s", new_message=say())]
            return sorted(ran), len([*palette.runtime.agents])

    ran = []
    return asyncio.run(main())


@raises("RuntimeError")
def case_reflect_and_retry_gives_up_on_a_runtime_tool(route):
    from google.adk.plugins import ReflectAndRetryToolPlugin

    from palette import Tool, ToolRuntime

    def flaky() -> str:
        """Fail."""
        tries.append(1)
        raise OSError

    tries, runtime = [], ToolRuntime()
    runtime.register(Tool.from_function(flaky))
    play(
        route,
        [flaky] if route == "plain" else [],
        *[("flaky", {})] * 6,
        runtime=runtime,
        plugins=[ReflectAndRetryToolPlugin(max_retries=2)],
    )
    return len(tries)


def case_a_skip_summarization_tool_beside_a_search(route):
    def answer(tool_context) -> str:
        """Answer."""
        tool_context.actions.skip_summarization = True
        return "the answer"

    turns = turns_for(route, [("answer", {})])
    if route != "plain":
        turns[-1].insert(0, ("s2", "tool_search", {"query": "pay"}))
    return results(once(route, [answer, recorder([])], turns)[-1:])
