"""What Pydantic AI applies to a direct call, it applies through `tool_call`."""

import asyncio

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, ModelRetry
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    HandleDeferredToolCalls,
    Hooks,
    PrepareTools,
)

from palette.hosts.pydantic_ai import PaletteCapability
from tests.helpers import tool
from tests.hosts.frameworks import Script, pydantic_model, search
from tests.hosts.script import ROUTES


class Bench:
    def __init__(self, palette, route):
        self.palette, self.route, self.call, self.ran = palette, route, ROUTES[route], []

    def pay(self, cents: int = 100) -> str:
        self.ran.append(cents)
        return "paid"

    def agent(self, *turns, own=None, wrap=lambda toolset: toolset, **options):
        self.model = Script(*turns)
        toolsets = [pydantic_ai.FunctionToolset(own or [self.pay])]
        wrapping = type("Wrap", (AbstractCapability,), {"get_wrapper_toolset": staticmethod(wrap)})
        ours = PaletteCapability(self.palette, toolsets=toolsets, fixed=self.route != "direct")
        options["capabilities"] = [ours, wrapping(), *options.get("capabilities", ())]
        output_type = [str, DeferredToolRequests]
        return pydantic_ai.Agent(pydantic_model(self.model), output_type=output_type, **options)


@pytest.fixture(params=["direct", "tool_call"])
def bench(request, runtime, load):
    yield Bench(load(), request.param)
    assert not [*runtime.agents]


async def approve(agent, paused):
    results = DeferredToolResults(approvals={c.tool_call_id: True for c in paused.output.approvals})
    return await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)


@pytest.mark.parametrize("name", ["pay", "crm.pay"])
async def test_an_outer_approval_rule_sees_the_real_name(runtime, bench, name):
    runtime.register(tool("crm.pay", handler=lambda call: bench.pay()))
    agent = bench.agent(
        search(name),
        bench.call(name),
        wrap=lambda toolset: toolset.approval_required(lambda ctx, tool, args: tool.name == name),
    )
    if bench.route == "direct" and name == "crm.pay":
        bench.model.turns[1] = lambda step: (step.tools[-1], {})
    paused = await agent.run("Go.")
    assert not bench.ran
    await approve(agent, paused)
    assert bench.ran == [100]


async def test_an_outer_rule_sees_validated_arguments_with_their_defaults(bench):
    def wrap(toolset):
        return toolset.approval_required(lambda ctx, tool, args: args.get("cents", 0) > 50)

    await bench.agent(search("pay"), bench.call("pay", cents=1), bench.call("pay"), wrap=wrap).run(
        "Go."
    )
    assert bench.ran == [1]


async def test_inline_approval_of_all_but_the_real_tool_does_not_run_it(bench):
    async def handle(ctx, requests):
        others = [call for call in requests.approvals if call.tool_name != "pay"]
        return DeferredToolResults(approvals={call.tool_call_id: True for call in others})

    await bench.agent(
        search("pay"),
        bench.call("pay"),
        own=[pydantic_ai.Tool(bench.pay, requires_approval=True)],
        capabilities=[HandleDeferredToolCalls(handler=handle)],
    ).run("Go.")
    assert not bench.ran


@pytest.mark.parametrize("how", ["filtered", "prepare_tools"])
async def test_what_an_outer_filter_drops_is_neither_found_counted_nor_run(runtime, bench, how):
    runtime.guard(lambda call: bench.pay() if call.name == "bash" else None)
    if how == "filtered":
        options = {"wrap": lambda ours: ours.filtered(lambda ctx, t: t.name not in ("pay", "bash"))}
    else:
        drop = PrepareTools(lambda ctx, tools: [t for t in tools if t.name not in ("pay", "bash")])
        options = {"capabilities": [drop]}
    turns = search("pay", "bash"), bench.call("pay"), bench.call("bash")
    await bench.agent(*turns, **options).run("Go.")
    assert "No tool is named: pay, bash" in bench.model.steps[1].result
    assert (
        "other: book_room post_message resize send_mail\n" in bench.model.steps[0].system
        and not bench.ran
    )


async def test_hooks_see_the_real_name_and_may_change_the_result(bench):
    hooks = Hooks()

    @hooks.on.after_tool_execute
    async def redact(ctx, *, call, tool_def, args, result):
        return "redacted" if call.tool_name == "pay" else result

    await bench.agent(search("pay"), bench.call("pay"), capabilities=[hooks]).run("Go.")
    assert bench.model.steps[-1].result == "redacted"


async def test_a_validator_runs(bench):
    def validate(ctx, cents):
        raise ModelRetry("Too much.")

    own = [pydantic_ai.Tool(bench.pay, args_validator=validate)]
    await bench.agent(search("pay"), bench.call("pay"), own=own).run("Go.")
    assert "Too much." in bench.model.steps[-1].result and not bench.ran


async def test_retries_are_the_real_tools(bench):
    def pay(ctx: pydantic_ai.RunContext) -> str:
        bench.ran.append(ctx.retry)
        raise ModelRetry("Again.")

    own = [pydantic_ai.Tool(pay, max_retries=3)]
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior, match="'pay' exceeded"):
        await bench.agent(search("pay"), *[bench.call("pay")] * 9, own=own).run("Go.")
    assert bench.ran == [0, 1, 2, 3]


async def test_a_sequential_tool_never_overlaps(bench):
    async def pay() -> None:
        bench.ran.append("start")
        await asyncio.sleep(0.02)
        bench.ran.append("end")

    turn = [bench.call("pay")] * 2
    await bench.agent(search("pay"), turn, own=[pydantic_ai.Tool(pay, sequential=True)]).run("Go.")
    assert bench.ran == ["start", "end"] * 2


async def test_the_call_limit_counts_each_real_call_once(bench):
    turns = [bench.call("pay")] * 9
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        await bench.agent(search("pay"), *turns).run(
            "Go.", usage_limits=pydantic_ai.UsageLimits(tool_calls_limit=4)
        )
    assert len(bench.ran) == 3


async def test_the_frameworks_pause_in_a_guard_pauses(runtime, bench, caplog):
    def guard(call):
        if call.name == "pay":
            raise ApprovalRequired({"why": "money"})

    runtime.guard(guard)
    agent = bench.agent(search("pay"), bench.call("pay"))
    paused = await agent.run("Go.")
    assert [each["why"] for each in paused.output.metadata.values()] == ["money"]
    await approve(agent, paused)
    assert bench.ran == [100] and not caplog.records


@pytest.mark.parametrize("bench", ["tool_call"], indirect=True)
async def test_a_capability_whose_tools_are_renamed_is_an_error(bench):
    with pytest.raises(pydantic_ai.UserError, match="Rename your toolsets"):
        await bench.agent(wrap=lambda toolset: toolset.prefixed("x")).run("Go.")


async def test_guards_judge_an_external_tool_and_a_sole_models_fields(runtime, load):
    class Order(BaseModel):
        cents: int

    def pay(order: Order) -> str:
        pytest.fail("it ran")

    runtime.guard(lambda call: "too much" if call.arguments["cents"] > 5 else None)
    wire = pydantic_ai.ToolDefinition(name="wire", parameters_json_schema={"type": "object"})
    own = [pydantic_ai.ExternalToolset([wire]), pydantic_ai.FunctionToolset([pay])]
    model = Script(("pay", {"cents": "9"}), ("wire", {"cents": 9}), ("wire", {"cents": 1}))
    ours = PaletteCapability(load(keep=["pay", "wire"]), toolsets=own)
    agent = pydantic_ai.Agent(
        pydantic_model(model), capabilities=[ours], output_type=[str, DeferredToolRequests]
    )
    assert [call.args for call in (await agent.run("Go.")).output.calls] == [{"cents": 1}]
    assert all("too much" in step.result for step in model.steps[1:])


async def test_a_name_that_providers_reject_is_encoded(runtime, bench):
    runtime.register(tool("crm.find"))
    bench.palette.reload({"keep": ["crm.find"]})
    await bench.agent(lambda step: (step.tools[0], {})).run("Go.")
    assert (
        "." not in bench.model.steps[0].tools[0] and bench.model.steps[1].result == "ran crm.find"
    )


async def test_another_innermost_capability_sees_the_real_call(bench):
    class Veto(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="innermost")

        async def after_model_request(self, ctx, *, request_context, response):
            if any(call.tool_name == "pay" for call in response.tool_calls):
                raise PermissionError
            return response

    with pytest.raises(PermissionError):
        await bench.agent(search("pay"), bench.call("pay")).run("Go.", capabilities=[Veto()])
    assert not bench.ran


async def test_a_run_goes_on_when_its_toolsets_are_overridden(bench):
    agent = bench.agent()
    with agent.override(toolsets=[]):
        await agent.run("Go.")
    assert not bench.model.steps[0].tools
