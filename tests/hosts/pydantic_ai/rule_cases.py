import asyncio

import pydantic_ai as pai
from pydantic import BaseModel
from pydantic_ai.capabilities import AbstractCapability, Hooks, PrepareTools, ProcessHistory
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.wrapper import WrapperModel

from palette import Tool, ToolRuntime
from tests.hosts.errors import raises
from tests.hosts.pydantic_ai.conversation import play
from tests.hosts.routes import SECRET

PAY = ("pay", {"cents": 5})


def recorder(ran, **options):
    def pay(cents: int) -> str:
        """Pay."""
        ran.append(cents)
        return "paid"

    return pai.Tool(pay, **options)


def query() -> str:
    """Query."""
    raise ConnectionError(SECRET)


def case_a_plain_call(route):
    ran = []
    return ran, play(route, [recorder(ran)], PAY).results


def case_approval_no(route):
    ran = []
    play(route, [recorder(ran, requires_approval=True)], PAY, decide=lambda call: False)
    return ran


@raises("ConnectionError")
def case_an_unhandled_error_ends_the_run_unseen(route):
    seen = play(route, [query], ("query", {}))
    return seen.error, SECRET in str(seen.results)


def case_a_runtime_tools_exception_is_not_shown(route):
    def handled() -> str:
        raise ToolFailed("It failed.")

    runtime = ToolRuntime()
    runtime.register(Tool.from_function(query))
    handled.__name__ = "query"
    seen = play(route, [handled] if route == "plain" else [], ("query", {}), runtime=runtime)
    return "failed" in str(seen.results), SECRET in str(seen.results)


def case_the_agents_tool_timeout(route):
    async def wait() -> str:
        """Wait."""
        await asyncio.sleep(0.4)
        return "late"

    return "late" in str(play(route, [wait], ("wait", {}), tool_timeout=0.05).results)


@raises("UsageLimitExceeded")
def case_tool_calls_limit(route):
    ran = []
    seen = play(
        route,
        [recorder(ran)],
        *[PAY] * 6,
        run={"usage_limits": pai.UsageLimits(tool_calls_limit=3)},
    )
    return len(ran) <= 3, seen.error


def case_metadata_is_unchanged(route):
    def photo() -> pai.ToolReturn:
        """A photo."""
        return pai.ToolReturn("x", metadata=[1])

    seen = play(route, [photo], ("photo", {}))
    return seen.raw.all_messages()[-2].parts[0].metadata


def case_prepare_hides_a_tool(route):
    async def never(ctx, definition):
        return None

    ran = []
    play(route, [recorder(ran, prepare=never)], PAY)
    return ran


@raises("PermissionError")
def case_a_veto_after_the_model(route):
    def veto(ctx, *, request_context, response):
        if any(call.tool_name == "pay" for call in response.tool_calls):
            raise PermissionError
        return response

    ran = []
    play(route, [recorder(ran)], PAY, capabilities=[Hooks(after_model_request=veto)])
    return ran


def case_a_hook_before_the_tool(route):
    def cap(ctx, *, call, tool_def, args):
        return {"cents": 1} if call.tool_name == "pay" else args

    ran = []
    play(route, [recorder(ran)], PAY, capabilities=[Hooks(before_tool_execute=cap)])
    return ran


def case_prepare_tools_filters_a_tool(route):
    async def drop(ctx, definitions):
        return [each for each in definitions if each.name != "pay"]

    ran = []
    seen = play(route, [recorder(ran)], PAY, capabilities=[PrepareTools(drop)])
    return ran, "Pay." in str(seen.raw.all_messages())


def case_a_filter_that_allows_by_name(route):
    async def only_pay(ctx, definitions):
        return [each for each in definitions if each.name == "pay"]

    seen = play(route, [recorder([])], capabilities=[PrepareTools(only_pay)])
    return [each.name for each in seen.requests[0].function_tools]


@raises("ToolRetriesExceeded")
def case_retries_are_the_tools_own(route):
    def flaky() -> str:
        """Flaky."""
        tries.append(1)
        raise pai.ModelRetry("Again.")

    tries = []
    return play(route, [pai.Tool(flaky, max_retries=2)], *[("flaky", {})] * 5).error, len(tries)


def case_invalid_arguments_are_its_own_retry(route):
    return play(route, [recorder([])], ("pay", {"cents": "many"})).results


def case_a_sole_model_as_the_parameter(route):
    class Order(BaseModel):
        cents: int

    def pay(order: Order) -> str:
        """Pay."""
        return repr(order)

    return play(route, [pay], PAY).results


def case_an_approval_on_a_condition_with_its_metadata(route):
    def pay(ctx: pai.RunContext, cents: int) -> str:
        """Pay."""
        if not ctx.tool_call_approved:
            raise pai.ApprovalRequired({"cents": cents})
        return "paid"

    return play(route, [pay], PAY).final.metadata, play(route, [pay], PAY, decide=bool).results


def case_an_approval_that_edits_the_arguments(route):
    ran, edit = [], pai.ToolApproved(override_args={"cents": 1})
    play(route, [recorder(ran, requires_approval=True)], PAY, decide=lambda call: edit)
    return ran


def case_an_external_tool(route):
    definition = pai.ToolDefinition(name="pay", parameters_json_schema={"type": "object"})
    seen = play(route, pai.ExternalToolset([definition]), PAY)
    return [(call.tool_name, call.args) for call in seen.final.calls]


def case_a_toolsets_instructions(route):
    toolset = pai.FunctionToolset([recorder([])], instructions="Pay in cents.")
    return "Pay in cents." in play(route, toolset, PAY).requests[0].instructions


def case_a_strict_tool_stays_strict(route):
    seen = play(route, [recorder([], strict=True)], PAY)
    return all(t.strict for t in seen.requests[-1].function_tools if t.name == "pay")


def case_a_history_processor_redacts_for_good(route):
    def redact(messages):
        for part in (part for message in messages for part in message.parts):
            if part.part_kind == "tool-call" and part.tool_name == "pay":
                part.args = {"cents": 0}
        return messages

    class Spy(WrapperModel):
        async def request(self, messages, *more):
            sent.append(
                str([p.args for m in messages for p in m.parts if p.part_kind == "tool-call"])
            )
            return await super().request(messages, *more)

    class Spying(AbstractCapability):
        def get_wrapper_model(self, model):
            return Spy(model)

    sent = []
    play(
        route,
        [recorder([])],
        ("pay", {"cents": 4711}),
        capabilities=[ProcessHistory(redact), Spying()],
    )
    return "4711" in sent[-1], "'cents': 0" in sent[-1]
