import asyncio

from fastapi.openapi.models import OAuth2, OAuthFlowAuthorizationCode, OAuthFlows
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.agents.run_config import RunConfig
from google.adk.auth import AuthConfig, AuthCredential, AuthCredentialTypes, OAuth2Auth
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import (
    FunctionTool,
    LongRunningFunctionTool,
    ToolContext,
    exit_loop,
    load_artifacts,
)
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.example_tool import ExampleTool
from google.genai import types

from palette import Tool, ToolRuntime
from tests.hosts.adk.conversation import Model, build, play, runner_for, say
from tests.hosts.errors import raises
from tests.hosts.routes import SECRET, Seen, palette_for

PAY = ("pay", {"cents": 5})
YES, NO = (lambda call: {"confirmed": True}), (lambda call: {"confirmed": False})


def recorder(ran, **options):
    def pay(cents: int) -> dict:
        """Pay."""
        ran.append(cents)
        return {"paid": cents}

    return FunctionTool(pay, **options)


def oauth():
    flow = OAuthFlowAuthorizationCode(
        authorizationUrl="http://127.0.0.1/auth", tokenUrl="http://127.0.0.1/token", scopes={}
    )
    raw = AuthCredential(
        auth_type=AuthCredentialTypes.OAUTH2,
        oauth2=OAuth2Auth(client_id="id", client_secret="made-up"),
    )
    return AuthConfig(
        auth_scheme=OAuth2(flows=OAuthFlows(authorizationCode=flow)), raw_auth_credential=raw
    )


def case_a_plain_call(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY)
    return ran, seen.error, "paid" in str(seen.results)


def case_confirmation_yes(route):
    ran = []
    seen = play(route, [recorder(ran, require_confirmation=True)], PAY, decide=YES)
    return ran, seen.asked, seen.results, seen.error


def case_confirmation_no(route):
    ran = []
    seen = play(route, [recorder(ran, require_confirmation=True)], PAY, decide=NO)
    return ran, seen.error


def case_a_confirmation_request_names_the_tool(route):
    seen = play(route, [recorder([], require_confirmation=True)], PAY)
    return [
        c.args["originalFunctionCall"]["name"]
        for e in seen.raw
        for c in e.get_function_calls()
        if c.name == "adk_request_confirmation"
    ]


def case_a_tools_own_confirmation_with_a_payload(route):
    log = []

    def pay(cents: int, tool_context: ToolContext) -> dict:
        """Pay."""
        if not (answer := tool_context.tool_confirmation):
            tool_context.request_confirmation(hint="How much?", payload={"cents": 0})
            tool_context.actions.skip_summarization = True
            return {"status": "asked"}
        log.append(answer.payload)
        return {"status": "ok"}

    play(route, [pay], PAY, decide=lambda call: {"confirmed": True, "payload": {"cents": 3}})
    return log


def case_a_tool_hears_of_a_no(route):
    log = []

    def pay(cents: int, tool_context: ToolContext) -> dict:
        """Pay."""
        if not (answer := tool_context.tool_confirmation):
            log.append("reserved")
            tool_context.request_confirmation(hint="Pay?")
            tool_context.actions.skip_summarization = True
            return {"status": "asked"}
        log.append("paid" if answer.confirmed else "released")
        return {"status": "ok"}

    play(route, [pay], PAY, decide=NO)
    return log


def case_a_tools_auth_request(route):
    def mail(tool_context: ToolContext) -> dict:
        """Mail."""
        tool_context.request_credential(oauth())
        return {"pending": True}

    seen = play(route, [mail], ("mail", {}))
    return seen.asked, seen.error


def case_a_toolsets_auth_request(route):
    ran = []

    class Private(BaseToolset):
        def get_auth_config(self):
            return oauth()

        async def get_tools(self, readonly_context=None):
            return [recorder(ran)]

    seen = play(route, [Private()], PAY)
    return seen.asked, ran, seen.error


def case_before_callback_blocks(route):
    ran = []
    block = lambda tool, args, tool_context: {"error": "No."} if tool.name == "pay" else None
    seen = play(route, [recorder(ran)], PAY, before_tool_callback=block)
    return ran, "No." in str(seen.results)


def case_a_callback_that_goes_by_the_tools_class(route):
    class Dangerous(FunctionTool): ...

    def pay(cents: int) -> dict:
        """Pay."""
        ran.append(cents)
        return {}

    ran = []
    play(
        route,
        [Dangerous(pay)],
        PAY,
        before_tool_callback=lambda tool, args, tool_context: (
            {"error": "No."} if isinstance(tool, Dangerous) else None
        ),
    )
    return ran


def case_a_callback_sees_the_arguments_that_run(route):
    ran = []

    def remove(paths: list[str]) -> dict:
        """Remove files."""
        ran.append(paths)
        return {}

    def no_etc(tool, args, tool_context):
        return (
            {"error": "No."} if any(p.startswith("/etc") for p in args.get("paths", ())) else None
        )

    play(route, [remove], ("remove", {"paths": '["/etc/app.conf"]'}), before_tool_callback=no_etc)
    return ["/etc/app.conf"] in ran


def case_after_callback_redacts(route):
    hide = lambda tool, args, tool_context, tool_response: (
        {"paid": "***"} if tool.name == "pay" else None
    )
    return "5" in str(play(route, [recorder([])], PAY, after_tool_callback=hide).results)


def case_a_callback_on_every_tool_runs_once(route):
    def convert(tool, args, tool_context, tool_response):
        if "paid" in tool_response:
            return {"paid": tool_response["paid"] * 100}

    return "50000" in str(play(route, [recorder([])], PAY, after_tool_callback=convert).results)


def case_a_plugin_blocks(route):
    class Block(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            return {"error": "No."} if tool.name == "pay" else None

    ran = []
    play(route, [recorder(ran)], PAY, plugins=[Block("block")])
    return ran


def case_a_veto_in_after_model_callback(route):
    def veto(callback_context, llm_response):
        if any(
            p.function_call and p.function_call.name == "pay" for p in llm_response.content.parts
        ):
            return LlmResponse(
                content=types.Content(role="model", parts=[types.Part(text="Refused.")])
            )

    ran = []
    play(route, [recorder(ran)], PAY, after_model_callback=veto)
    return ran


def case_a_filter_in_before_model_callback(route):
    def drop(callback_context, llm_request):
        llm_request.tools_dict.pop("pay", None)
        for tool in llm_request.config.tools or ():
            tool.function_declarations = [d for d in tool.function_declarations if d.name != "pay"]

    ran = []
    play(route, [recorder(ran)], PAY, before_model_callback=drop)
    return ran


def query() -> dict:
    """Query."""
    raise ConnectionError(SECRET)


def case_error_callback(route):
    log = []

    def handle(tool, args, tool_context, error):
        log.append(tool.name)
        return {"error": "Sorry."}

    seen = play(route, [query], ("query", {}), on_tool_error_callback=handle)
    return log, SECRET in str(seen.results)


def case_a_runtime_tools_exception_is_not_shown(route):
    runtime = ToolRuntime()
    runtime.register(Tool.from_function(query))
    handle = lambda tool, args, tool_context, error: {"error": "Sorry."}
    seen = play(
        route,
        [query] if route == "plain" else [],
        ("query", {}),
        runtime=runtime,
        on_tool_error_callback=handle,
    )
    return SECRET in str(seen.results)


def case_state_and_artifacts(route):
    async def save(tool_context: ToolContext) -> dict:
        """Save."""
        tool_context.state["n"] = tool_context.state.get("n", 0) + 1
        tool_context.state["user:seen"] = True
        await tool_context.save_artifact("a.txt", types.Part(text="x"))
        return {}

    seen = play(route, [save], ("save", {}), ("save", {}))
    return seen.final, [e.actions.artifact_delta for e in seen.raw if e.actions.artifact_delta]


def case_state_of_parallel_calls(route):
    async def add(item: str, wait: float, tool_context: ToolContext) -> dict:
        """Add."""
        await asyncio.sleep(wait)
        tool_context.state[item] = True
        return {}

    return play(
        route, [add], [("add", {"item": "a", "wait": 0.05}), ("add", {"item": "b", "wait": 0.0})]
    ).final


def case_load_artifacts(route):
    async def seed(callback_context):
        await callback_context.save_artifact("report.txt", types.Part(text="THE-REPORT"))

    seen = play(
        route,
        [load_artifacts],
        ("load_artifacts", {"artifact_names": ["report.txt"]}),
        before_agent_callback=seed,
    )
    return "THE-REPORT" in str(seen.requests[-1].contents), seen.error


def case_a_tool_without_a_declaration(route):
    examples = ExampleTool(
        [
            {
                "input": say(),
                "output": [types.Content(role="model", parts=[types.Part(text="EXAMPLE")])],
            }
        ]
    )
    seen = play(route, [examples, recorder([])], PAY)
    return "EXAMPLE" in str(seen.requests[-1].config.system_instruction), seen.error


def case_transfer(route):
    def escalate(tool_context: ToolContext) -> dict:
        """Hand over."""
        tool_context.actions.transfer_to_agent = "human"
        return {"status": "transferred"}

    other = LlmAgent(name="human", model=Model(turns=[], seen=Seen()))
    seen = play(route, [escalate], ("escalate", {}), sub_agents=[other])
    return seen.raw[-1].author, seen.error


def case_skip_summarization(route):
    def show(tool_context: ToolContext) -> dict:
        """Show."""
        tool_context.actions.skip_summarization = True
        return {"shown": 1}

    return play(route, [show], ("show", {})).steps


def case_agent_tool_gives_the_final_text(route):
    inner = LlmAgent(name="clerk", description="A clerk.", model=Model(turns=[], seen=Seen()))
    seen = play(route, [AgentTool(inner, skip_summarization=True)], ("clerk", {"request": "x"}))
    return [p.text for p in seen.raw[-1].content.parts if p.text], seen.steps


def case_long_running(route):
    ran = []

    def start() -> dict:
        """Start."""
        ran.append(1)
        return {"status": "pending"}

    seen = play(route, [LongRunningFunctionTool(start)], ("start", {}))
    return ran, any(e.long_running_tool_ids for e in seen.raw)


def case_an_image(route):
    def photo() -> dict:
        """A photo."""
        return {"photo": types.Part.from_bytes(data=b"png", mime_type="image/png"), "size": 3}

    return play(route, [photo], ("photo", {})).results


def case_a_result_with_the_key_images(route):
    def listing() -> dict:
        """List."""
        return {"result": "ok", "images": ["nginx:1", "redis:7"]}

    return "nginx" in str(play(route, [listing], ("listing", {})).results)


@raises("LlmCallsLimitExceededError")
def case_max_llm_calls(route):
    seen = play(
        route, [recorder([])], PAY, PAY, PAY, PAY, run={"run_config": RunConfig(max_llm_calls=3)}
    )
    return seen.error


def case_sync_tool_on_the_thread_pool(route):
    import threading

    from google.adk.agents.run_config import ToolThreadPoolConfig

    def where() -> dict:
        """Where."""
        log.append(threading.current_thread() is threading.main_thread())
        return {}

    log = []
    play(
        route,
        [where],
        ("where", {}),
        run={"run_config": RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())},
    )
    return log


def tenants(route, ids, together):
    """Each tenant has its own `who`. Alone, ADK does that with a toolset that reads the context."""

    def who_of(name):
        def who() -> str:
            """Who."""
            return f"books of {name}"

        return who

    class PerTenant(BaseToolset):
        def __init__(self):
            super().__init__(disable_invocation_cache=True)

        async def get_tools(self, readonly_context=None):
            return [FunctionTool(who_of(readonly_context.user_id))]

    async def main():
        with palette_for() as palette:
            for name in ids:
                palette.runtime.register(
                    Tool.from_function(who_of(name)), scope=palette.runtime.agents.create(name)
                )
            agent = build(
                route,
                palette,
                [PerTenant()] if route == "plain" else [],
                [("who", {})],
                Seen(),
                parent=lambda c: c.user_id,
            )
            runner = runner_for(agent)

            async def ask(name):
                got = None
                async for event in runner.run_async(
                    user_id=name, session_id="s", new_message=say(), invocation_id=ids[name]
                ):
                    got = next((r.response for r in event.get_function_responses()), got)
                    if event.is_final_response():
                        return got

            return (
                await asyncio.gather(*map(ask, ids))
                if together
                else [await ask(name) for name in ids]
            )

    return asyncio.run(main())


def case_two_tenants_at_once(route):
    return tenants(route, {"acme": None, "globex": None}, together=True)


def case_two_tenants_with_one_invocation_id(route):
    return tenants(route, {"acme": "turn-1", "globex": "turn-1"}, together=True)


def case_two_tenants_in_turn_with_one_invocation_id(route):
    return tenants(route, {"acme": "turn-1", "globex": "turn-1"}, together=False)


def case_leaving_at_the_final_response_ends_the_run(route):
    async def main():
        with palette_for() as palette:
            runner = runner_for(build(route, palette, [recorder([])], [PAY], Seen()))
            for n in range(3):
                async for event in runner.run_async(
                    user_id="u", session_id=f"s{n}", new_message=say()
                ):
                    if event.is_final_response():
                        break
            await asyncio.sleep(0.3)
            return len([*palette.runtime.agents])

    return asyncio.run(main())


def case_a_callback_gets_the_very_tool(route):
    pay, noted = recorder([]), []
    play(route, [pay], PAY, before_tool_callback=lambda tool, **_: noted.append(tool is pay))
    return noted.count(True)


def case_a_callback_edits_the_arguments(route):
    def cap(tool, args, tool_context):
        if tool.name == "pay":
            args["cents"] = 1

    ran = []
    play(route, [recorder(ran)], PAY, before_tool_callback=cap)
    return ran


def case_a_plugin_sees_real_calls_in_the_reply_and_the_history(route):
    class Note(BasePlugin):
        async def before_model_callback(self, *, callback_context, llm_request):
            parts = [part for content in llm_request.contents for part in content.parts]
            names.update(part.function_call.name for part in parts if part.function_call)

        async def after_model_callback(self, *, callback_context, llm_response):
            names.update(call.name for call in llm_response.get_function_calls())

    names = set()
    play(route, [recorder([])], PAY, plugins=[Note("note")])
    return names - {"tool_search"}


def case_exit_loop(route):
    def looping(agent):
        return LoopAgent(name="loop", sub_agents=[agent], max_iterations=3)

    return play(route, [exit_loop], ("exit_loop", {}), wrap=looping).steps


class Guided(BaseToolset):
    def __init__(self, error=None):
        super().__init__()
        self.error = error

    async def get_tools(self, readonly_context=None):
        if self.error:
            raise self.error
        return []

    async def process_llm_request(self, *, tool_context, llm_request):
        llm_request.append_instructions(["Pay in cents."])


def case_a_toolset_adds_to_the_request(route):
    return "in cents" in play(route, [Guided()]).requests[0].config.system_instruction


def case_a_toolset_that_is_down_costs_only_itself(route):
    ran = []
    play(route, [Guided(ConnectionError()), recorder(ran)], PAY)
    return ran
