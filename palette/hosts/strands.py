"""The palette as a plugin of Strands Agents.

The framework tools are in the agent's registry like any other tool. One invocation goes like this:

1. `_start` creates the run. At the first invocation it also adds the middleware of steps 3 and 5,
   because the middleware that is added last runs closest to the model and to the tool.
2. Before each request, `_add_runtime_tools` adds the runtime tools, for other middleware to see.
3. `_around_model` reduces the tool list and rewrites the history. It then turns the reply's calls
   into real calls.
4. For each call, `_select_tool` supplies a `_RuntimeTool` if the registry has no such tool.
5. After the user's hooks, `_around_call` passes the call to `Run.call`, by way of
   `_through_runtime` and `_answer`. For an approval, `_ask` raises a Strands interrupt.
6. `_end` closes the run.

The record is stored in the agent's state as "palette".
"""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from palette import ImageContent, Palette, TextContent, ToolResult, ToolSchema
from palette.extras import needs
from palette.hosts import TOOL_CALL, Adapter, Native, Parent, Run, Setup, Tenant
from palette.session import parts, wire_name

with needs("strands"):
    from strands import Agent, hooks
    from strands import tool as as_tool
    from strands.interrupt import InterruptException
    from strands.middleware import ExecuteToolStage, InvokeModelStage
    from strands.plugins import Plugin
    from strands.tools import PythonAgentTool
    from strands.types.tools import AgentTool, ToolContext

__all__ = ["PalettePlugin"]

_FIRST_HOOK_ORDER = -1000
_NOT_RUN = ToolResult.error("failed", "It runs only through PalettePlugin.")

Events = AsyncGenerator[Any, None]


class PalettePlugin(Plugin):
    """Adds tool discovery to a Strands agent. Each invocation becomes an agent of the palette.

    `call.context` is the invocation's `invocation_state`.

    Args:
        palette: The palette.
        tools: Your own tools or functions, to be hidden and searched.
        fixed: Never change the tool list, which preserves the prompt cache. The model calls found
            tools through `tool_call`. If false, each unlock adds to the list.
        small_model: For a model that cannot drive a search. The list grows, there is no catalog,
            and each message of the user is searched before the model sees it.
        setup: Called with each run's agent before its first step, to add restrictions or tools.
        parent: The parent of each run's agent, or a function that returns it for the context.
        tenant: The tenant of each run, or a function that returns it for the context.
        programs: Patterns of the runtime's tools that Code Mode programs may call.
    """

    name = "palette"

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[AgentTool | Callable[..., Any]] = (),
        fixed: bool = True,
        small_model: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
        tenant: Tenant | None = None,
        programs: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        framework_tools = [each if isinstance(each, AgentTool) else as_tool(each) for each in tools]
        self._adapter = Adapter(
            palette,
            fixed,
            setup,
            parent,
            programs,
            (InterruptException,),
            runs_unlisted=True,
            tenant=tenant,
            small_model=small_model,
        )
        self._framework_tools: dict[str, AgentTool] = {
            each.tool_name: each for each in framework_tools
        }
        self._schemas = [_schema(each.tool_spec) for each in framework_tools]
        self._runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()
        self._agents_with_middleware: WeakSet[Any] = WeakSet()

    def init_agent(self, agent: Agent) -> None:
        agent.tool_registry.process_tools([*self._framework_tools.values()])
        agent.hooks.add_callback(hooks.BeforeInvocationEvent, self._start, order=_FIRST_HOOK_ORDER)
        agent.hooks.add_callback(hooks.AfterInvocationEvent, self._end, order=_FIRST_HOOK_ORDER)
        agent.hooks.add_callback(
            hooks.BeforeToolCallEvent, self._select_tool, order=_FIRST_HOOK_ORDER
        )
        agent.add_middleware(InvokeModelStage.Input, self._add_runtime_tools)

    def _start(self, event: Any) -> None:
        self._end(event)
        agent, context = event.agent, event.invocation_state
        if agent not in self._agents_with_middleware:
            self._agents_with_middleware.add(agent)
            agent.add_middleware(InvokeModelStage, self._around_model)
            agent.add_middleware(ExecuteToolStage, self._around_call)
        records = [agent.state.get("palette")]
        # An agent created with `messages=` has no record, so its unlocks come from the history.
        history = [(use["name"], use["input"]) for each in agent.messages for use in _uses(each)]
        run = Run(
            self._adapter,
            agent.name,
            context=context,
            tools=self._schemas,
            records=records,
            history=history,
        )
        try:
            run.approvals.check_honoured()
        except ValueError:
            run.close()
            raise
        self._runs[agent] = run
        self._step(agent, run)  # after an interrupt, calls come before any request

    def _end(self, event: Any) -> None:
        if run := self._runs.pop(event.agent, None):
            run.close()

    def _step(self, agent: Any, run: Run) -> list[ToolSchema]:
        names = set(agent.tool_names)
        texts = (_text(each) for each in reversed(agent.messages) if each["role"] == "user")
        message = next(filter(None, texts), "")
        tools = [schema for schema in self._schemas if schema.name in names]
        return run.step(tools, names - self._framework_tools.keys(), message=message).schemas()

    def _add_runtime_tools(self, context: Any) -> Any:
        if (run := self._runs.get(context.agent)) is None:
            return context
        runtime_specs = map(_spec, self._step(context.agent, run))
        return context.replace(tool_specs=[*context.tool_specs, *runtime_specs])

    async def _around_model(self, context: Any, proceed: Any) -> Events:
        run = self._runs.get(context.agent)
        buffered: dict[str, Any] = {}
        async for event in proceed(_rewrite_request(context, run) if run else context):
            use = event.get("current_tool_use") or {}
            if run and use.get("name") == TOOL_CALL:
                # Buffer the call until it is complete, and then stream the real call.
                buffered[use["toolUseId"]] = event
                continue
            if run and "stop" in event:
                for each in _streamed_calls(event["stop"][1], buffered, run):
                    yield each
                _make_real(event["stop"][1], run)
            yield event

    def _select_tool(self, event: Any) -> None:
        run, use = self._runs.get(event.agent), event.tool_use
        if run is None or event.selected_tool is not None:
            return
        name = run.session.real_name(use["name"], None)
        if name in self._framework_tools:  # a hook may have taken it from the registry
            event.selected_tool = event.agent.tool_registry.registry.get(name)
        elif name == TOOL_CALL or run.current_step.permits(name):
            event.selected_tool = _RuntimeTool(run.current_step.schema(name))

    async def _around_call(self, context: Any, proceed: Any) -> Events:
        run, tool = self._runs.get(context.agent), context.tool
        is_framework_tool = tool is not None and tool.tool_name in self._framework_tools
        with run.enter() if run else nullcontext():
            if run and (is_framework_tool or isinstance(tool, _RuntimeTool)):
                events = _through_runtime(run, context, proceed, is_framework_tool)
            else:
                events = proceed(context)
            async for event in events:
                yield event


class _RuntimeTool(PythonAgentTool):
    """A Strands tool that only returns a given result.

    It first stands for a runtime tool while hooks see the call. Once the runtime has produced the
    result, a second instance returns that result through Strands.
    """

    def __init__(self, schema: ToolSchema, result: ToolResult = _NOT_RUN) -> None:
        async def give(tool_use: Any, **_: Any) -> Any:
            status = "error" if result.is_error else "success"
            content = [*map(_block, parts(result))]
            return {"toolUseId": tool_use["toolUseId"], "status": status, "content": content}

        super().__init__(schema.name, _spec(schema), give)


async def _through_runtime(run: Run, context: Any, proceed: Any, is_framework_tool: bool) -> Events:
    """Run a call under the runtime's guards and wrappers, and pass on what the tool streams."""
    use, streamed = context.tool_use, asyncio.Queue[Any]()

    async def run_framework_tool(given: Any) -> Any:
        async for event in proceed(context.replace(tool_use={**use, "input": given})):
            if "tool_interrupt_event" in event:
                raise _Interrupted(event)
            if hasattr(event, "tool_result"):
                return event
            streamed.put_nowait(event)
        return None

    task = asyncio.create_task(
        _answer(run, context, run_framework_tool if is_framework_tool else None)
    )
    task.add_done_callback(lambda _: streamed.put_nowait(None))
    try:
        while (event := await streamed.get()) is not None:
            yield event
        result = task.result()
    except _Interrupted as interruption:
        result = Native(interruption.event)
    finally:
        task.cancel()
        context.agent.state.set("palette", run.record(alone=True))
    if isinstance(result, Native):
        yield result.value
    else:
        answering = _RuntimeTool(_schema(context.tool.tool_spec), result)
        async for event in proceed(context.replace(tool=answering)):
            yield event


async def _answer(run: Run, context: Any, run_framework_tool: Any) -> ToolResult | Native:
    """Run a call, and interrupt for approval as often as the guards ask for it."""
    use = context.tool_use
    name, id = context.tool.tool_name, use["toolUseId"]
    while True:
        while run.approvals.waiting(id):
            answer = _ask(context, run)
            run.approvals.answer(id, answer is True or str(answer or ""))
        result = await run.call(name, use["input"], id, run_framework_tool, _value)
        if isinstance(result, Native) or not result.pending:
            return result


def _ask(context: Any, run: Run) -> Any:
    """Raise an interrupt or, after resuming, return the answer to the call's next request."""
    id = context.tool_use["toolUseId"]
    shown = run.approvals.waiting(id)[0].model_dump(exclude={"token"})
    asker = ToolContext(context.tool_use, context.agent, context.invocation_state)
    return asker.interrupt(f"palette-approval-{run.approvals.label(id)}", shown)


class _Interrupted(InterruptException):
    """Carries a tool's interrupt through the runtime, which then knows that the call has paused."""

    def __init__(self, event: Any) -> None:
        super().__init__(event["tool_interrupt_event"]["interrupts"][0])
        self.event = event


def _rewrite_request(context: Any, run: Run) -> Any:
    """Reduce the request's tools, add the instructions, and rewrite the history for the model."""
    forced_tool = (context.tool_choice or {}).get("tool")
    required = [forced_tool["name"]] if forced_tool else []
    specs = run.current_step.declare({s["name"]: s for s in context.tool_specs}, _spec, required)
    context.agent.state.set("palette", run.record(alone=True))  # the reply may call no tool
    prompt, instructions = context.system_prompt, run.session.instructions
    if isinstance(prompt, list):
        prompt = [{"text": instructions}, *prompt] if instructions else prompt
    else:
        prompt = "\n\n".join(filter(None, [instructions, prompt])) or None
    names: dict[str, str] = {}
    # These messages are copies, so they can be edited in place.
    for block in (block for message in context.messages for block in message["content"]):
        if use := block.get("toolUse"):
            names[use["toolUseId"]] = use["name"]
            use["name"], use["input"] = run.current_step.as_sent(use["name"], use["input"])
        elif result := block.get("toolResult"):
            id = result["toolUseId"]
            result["content"] = run.current_step.result_as_sent(
                names.get(id, ""), id, result["content"]
            )
    run.announce_request(lambda: (specs, [prompt], [each["content"] for each in context.messages]))
    return context.replace(system_prompt=prompt, tool_specs=specs)


def _streamed_calls(reply: Any, buffered: dict[str, Any], run: Run) -> list[Any]:
    """Return one event with the real call for each buffered call of `tool_call`."""
    events = []
    for use in _uses(reply):
        if event := buffered.pop(use["toolUseId"], None):
            name, arguments = run.session.resolve(use["name"], use["input"])
            text = json.dumps(arguments)
            event["delta"] = {"toolUse": {"input": text}}
            event["current_tool_use"] = {**use, "name": name, "input": text}
            events.append(event)
    return events


def _make_real(reply: Any, run: Run) -> None:
    """Replace the reply's calls with the real calls, in place."""
    for use in _uses(reply):
        real = run.current_step.real_call(use["name"], use["input"])
        if real != (use["name"], use["input"]):
            # Strands rejects the same names as providers do, so keep the name encoded.
            use["name"] = real.name if real.name == TOOL_CALL else wire_name(real.name)
            use["input"] = real.arguments


def _text(message: Any) -> str:
    return " ".join(block["text"] for block in message["content"] if "text" in block)


def _uses(message: Any) -> list[Any]:
    return [block["toolUse"] for block in message["content"] if "toolUse" in block]


def _schema(spec: Any) -> ToolSchema:
    parameters = spec["inputSchema"].get("json", spec["inputSchema"])
    return ToolSchema(name=spec["name"], description=spec["description"], parameters=parameters)


def _spec(schema: ToolSchema) -> Any:
    description = schema.description or schema.name  # Bedrock rejects an empty one
    return {
        "name": schema.name,
        "description": description,
        "inputSchema": {"json": schema.parameters},
    }


def _value(event: Any) -> Any:
    result = event.tool_result
    values = [each.get("json", each.get("text")) for each in result["content"]]
    if result["status"] == "error":
        return ToolResult.error("failed", "\n".join(map(str, values)))
    return values[0] if len(values) == 1 else values or None


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"text": part.text}
    source = {"bytes": base64.b64decode(part.data)}
    return {"image": {"format": part.mime_type.removeprefix("image/"), "source": source}}
