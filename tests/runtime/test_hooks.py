import asyncio
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from palette import Ask, ToolResult
from palette.code_mode import CodeMode
from palette.hosts import Adapter, Run
from palette.otel import instrument
from tests.helpers import schema, tool


def ask_for(name):
    return lambda call: Ask("It costs money.") if call.name == name else None


@pytest.fixture
def paid(runtime):
    paid = []
    parameters = schema(["cents"], cents={"type": "integer"})
    runtime.register(
        tool("pay", handler=lambda c: paid.append({**c.arguments}), parameters=parameters)
    )
    return paid


async def test_a_call_has_its_agents_context_and_an_id(runtime):
    runtime.register(tool("who", handler=lambda call: [call.context, call.id]))
    child = runtime.agents.create("child", runtime.agents.create("parent", context="ann"))
    assert (await child.execute("who", id="c1")).value == ["ann", "c1"]
    assert runtime.agents.create("other", child, context="").context == ""
    first, second = [(await runtime.execute("who")).value for _ in range(2)]
    assert first[0] is None and first[1] != second[1]


async def test_an_ask_denies_until_it_is_approved(runtime, agent, paid):
    runtime.guard(ask_for("pay"))
    result = await agent.execute("pay", {"cents": 5}, id="c1")
    assert (result.error_code, paid) == ("denied", [])
    shown = {"id": "c1", "name": "pay", "arguments": {"cents": 5}, "reason": "It costs money."}
    assert result.pending.model_dump(exclude={"token"}) == shown
    assert (await agent.execute("pay", {}, approved=True)).error_code == "invalid_arguments"
    assert (await agent.execute("pay", {"cents": 5}, approved="no")).pending
    assert not (await agent.execute("pay", {"cents": 5}, approved=True)).is_error
    assert paid == [{"cents": 5}]


@pytest.mark.parametrize("approved", [False, True])
async def test_a_denial_outranks_an_ask(runtime, paid, approved):
    runtime.guard(ask_for("pay"))
    runtime.guard(lambda call: "never")
    result = await runtime.execute("pay", {"cents": 5}, approved=approved)
    assert "never" in result.text and not result.pending and not paid


async def test_an_approval_does_not_reach_nested_calls(runtime, agent, paid):
    runtime.guard(ask_for("pay"))
    runtime.register(tool("shop", handler=lambda call: agent.execute("pay", {"cents": 1})))
    passed_on = await agent.execute("shop", approved=True)
    with CodeMode(runtime):
        program = await agent.execute(
            "run_code", {"code": "await tools.pay(cents=1)"}, approved=True
        )
    assert passed_on.is_error and "Call the tool directly" in program.text
    assert not (paid or passed_on.pending or program.pending)


async def test_guards_run_from_the_runtime_down_in_the_order_attached(runtime, family):
    order = []
    for label, agent in (("child", "a"), ("first", None), ("parent", "parent"), ("second", None)):
        runtime.guard(lambda call, label=label: order.append(label), agent)
    await runtime.execute("read", {}, "a")
    assert order == ["first", "second", "parent", "child"]


async def test_a_guard_cannot_change_validated_arguments(runtime, paid, caplog):
    runtime.guard(lambda call: call.arguments.update(cents="all"))
    runtime.guard(lambda call: None if call.arguments == {"cents": 5} else "changed")
    await runtime.execute("pay", {"cents": 5})
    assert paid == [{"cents": 5}] and "runtime.around" in caplog.text


async def test_a_guard_that_awaits_a_cancelled_future_denies(runtime):
    (future := asyncio.Future()).cancel()
    runtime.guard(lambda call: future)
    assert (await runtime.execute("read")).error_code == "denied"


async def test_a_cancelled_call_is_announced_and_a_late_task_has_no_call(runtime):
    announced, started, tasks = [], asyncio.Event(), []
    runtime.signals.tool_called.connect(lambda _, call, result: announced.append(result.error_code))

    async def later():
        await asyncio.wait([call])
        return runtime.current_call

    @runtime.tool
    async def forever():
        tasks.append(asyncio.create_task(later()))
        started.set()
        await asyncio.sleep(60)

    call = asyncio.create_task(runtime.execute("forever"))
    await started.wait()
    call.cancel()
    assert await tasks[0] is None and announced == ["failed"]


async def test_an_exception_is_kept_and_logged_but_not_dumped(runtime, caplog):
    runtime.register(tool("fail", handler=lambda call: 1 / 0))
    result = await runtime.execute("fail")
    assert isinstance(result.exception, ZeroDivisionError)
    assert [*result.model_dump()] == ["value", "text", "content", "error_code"]
    [record] = caplog.records
    assert record.levelname == "WARNING" and record.exc_info[1] is result.exception


async def test_wrappers_nest_in_the_order_attached_and_see_refusals(runtime, agent):
    def labelled(label):
        async def wrapper(call, proceed):
            return ToolResult(text=f"{label}({(await proceed(call)).text})")

        return wrapper

    runtime.around(labelled("own"), agent)
    with runtime.around(labelled("all")):
        assert (await agent.execute("read")).text == "own(all(ran read))"
        assert (await runtime.execute("nothing")).text.startswith("all(Unknown tool")
        assert "not a living agent" in (await runtime.execute("read", {}, "gone")).text
    assert (await runtime.execute("read")).text == "ran read"


async def test_a_wrapper_may_retry_and_change_arguments_which_are_checked_again(runtime, paid):
    runtime.register(tool("flaky", handler=lambda call: call.arguments.pop("n") / 0))
    errors = []

    async def wrapper(call, proceed):
        errors.extend([(await proceed()).exception, (await proceed()).exception])
        return await proceed(replace(call, arguments={"cents": "all"}))

    runtime.around(wrapper)
    await runtime.execute("flaky", {"n": 1})
    assert [*map(type, errors)] == [ZeroDivisionError] * 2
    assert (await runtime.execute("pay")).error_code == "invalid_arguments" and not paid


async def test_a_wrappers_new_text_replaces_the_content_too(runtime):
    async def redact(call, proceed):
        return (await proceed(call)).model_copy(update={"text": "hidden"})

    runtime.around(redact)
    assert [part.text for part in (await runtime.execute("read")).content] == ["hidden"]


@pytest.mark.parametrize("wrapper", [lambda call, proceed: 1 / 0, lambda c, p: asyncio.sleep(0)])
async def test_a_faulty_wrapper_gives_an_error_result(runtime, wrapper):
    runtime.around(wrapper)
    assert (await runtime.execute("read")).error_code == "failed"


@pytest.mark.parametrize("capture", [False, True])
async def test_each_call_is_a_span_without_content_unless_asked(runtime, agent, capture):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    runtime.register(tool("inner", handler=lambda call: {}["s3cret"]))
    runtime.register(tool("outer", handler=lambda call: agent.execute_sync("inner").text))
    with instrument(runtime, provider, capture_content=capture):
        await agent.execute("outer", {"key": "s3cret"}, id="c1")
    await agent.execute("read")
    inner, outer = exporter.get_finished_spans()
    assert (inner.name, outer.name) == ("execute_tool inner", "execute_tool outer")
    assert inner.parent.span_id == outer.context.span_id
    assert inner.attributes["error.type"] == "failed" and outer.status.is_ok
    assert outer.attributes["gen_ai.tool.call.id"] == "c1"
    assert ["s3cret" in span.to_json() for span in (inner, outer)] == [capture] * 2


async def test_a_searchs_span_has_its_numbers_of_hits(runtime, load, agent):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    load(max_load_bytes=1)
    with instrument(runtime, provider):
        await agent.execute("tool_search", {"query": "scale image email"})
    [span] = exporter.get_finished_spans()
    assert [span.attributes[f"palette.search.{key}"] for key in ("loaded", "listed")] == [1, 1]


async def test_a_runs_span_has_its_agents_name_but_not_its_passing_id(runtime, load):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with instrument(runtime, provider), Run(Adapter(load()), "clerk") as run:
        await run.agent.execute("read")
    [span] = exporter.get_finished_spans()
    assert (
        span.attributes["gen_ai.agent.name"] == "clerk" and "gen_ai.agent.id" not in span.attributes
    )
