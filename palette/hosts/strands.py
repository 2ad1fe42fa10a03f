"""The palette as a plugin of Strands Agents."""

import base64
import hashlib
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from palette.extras import needs
from palette.hosts import Adapter, Framework, NativeResult, Parent, Run, Setup
from palette.manager import Palette
from palette.runtime import ImageContent, TextContent, ToolCall, ToolResult, ToolSchema
from palette.session import TOOL_CALL, declined, parts

with needs("strands"):
    from strands import Agent, hooks, tool
    from strands.interrupt import InterruptException
    from strands.middleware import ExecuteToolStage, InvokeModelStage
    from strands.plugins import Plugin
    from strands.tools.executors._executor import ToolExecutor  # no public name makes a whole call
    from strands.types.tools import AgentTool, ToolContext

__all__ = ["PalettePlugin"]

_FIRST, _LAST = -1000, 1000  # hooks run in this order, so all others see the real names


class PalettePlugin(Plugin):
    """Makes each invocation an agent of the palette. `call.context` is its `invocation_state`.

    Args:
        palette: The palette.
        tools: Your own tools or functions, to be hidden and searched.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent to put runs under, or a function that gives it for the context.
    """

    name = "palette"

    def __init__(
        self,
        palette: Palette,
        *,
        tools: Sequence[AgentTool | Callable[..., Any]] = (),
        fixed: bool = False,
        setup: Setup | None = None,
        parent: Parent | None = None,
    ) -> None:
        super().__init__()
        own = [each if isinstance(each, AgentTool) else tool(each) for each in tools]
        self._adapter = Adapter(palette, fixed, setup, parent, pauses=(InterruptException,))
        self._own: dict[str, AgentTool] = {each.tool_name: each for each in own}
        self._schemas = [_schema(each.tool_spec) for each in own]
        self._runs: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()

    def init_agent(self, agent: Agent) -> None:
        as_sent: list[tuple[dict[str, Any], Any]] = []

        def show_real_calls(event: Any) -> None:
            blocks = [block for block in event.message["content"] if "toolUse" in block]
            as_sent[:] = [(block, block["toolUse"]) for block in blocks]
            for block in blocks:
                block["toolUse"] = self._real(event.agent, block["toolUse"])

        def put_them_back(event: Any) -> None:
            for block, use in as_sent:
                block["toolUse"] = use

        add = agent.hooks.add_callback
        add(hooks.BeforeInvocationEvent, self._start, order=_FIRST)
        add(hooks.AfterInvocationEvent, self._end, order=_FIRST)
        add(hooks.BeforeToolsEvent, show_real_calls, order=_FIRST)
        add(hooks.BeforeToolsEvent, put_them_back, order=_LAST)
        add(hooks.BeforeToolCallEvent, self._route, order=_FIRST)
        agent.add_middleware(InvokeModelStage.Input, self._declare)
        agent.add_middleware(ExecuteToolStage, self._enter)

    def _start(self, event: Any) -> None:
        self._end(event)
        agent, context = event.agent, event.invocation_state
        records = [agent.state.get("palette")]
        run = Run(self._adapter, agent.name, context=context, tools=self._schemas, records=records)
        self._runs[agent] = run
        run.withhold(agent.tool_names)

    def _end(self, event: Any) -> None:
        if run := self._runs.pop(event.agent, None):
            run.close()

    def _declare(self, context: Any) -> Any:
        if (run := self._runs.get(context.agent)) is None:
            return context
        run.withhold(context.agent.tool_names)
        prompt, ours = context.system_prompt, run.session.instructions
        if isinstance(prompt, list):
            prompt = [*prompt, {"text": ours}] if ours else prompt
        else:
            prompt = "\n\n".join(filter(None, [prompt, ours])) or None
        specs = [*context.tool_specs, *map(_spec, run.session.schemas())]
        return context.replace(system_prompt=prompt, tool_specs=specs)

    def _real(self, agent: Any, use: Any) -> Any:
        if agent not in self._runs or use["name"] in agent.tool_names:
            return use
        name, arguments = self._runs[agent].session.resolve(use["name"], use["input"])
        is_ours = name != TOOL_CALL and name not in agent.tool_names
        return {**use, "name": name, "input": arguments} if is_ours else use

    def _route(self, event: Any) -> None:
        if event.selected_tool is None and (run := self._runs.get(event.agent)):
            event.tool_use = self._real(event.agent, event.tool_use)
            event.selected_tool = _Proxy(event.agent, run, self._own, event.tool_use["name"])

    async def _enter(self, context: Any, proceed: Any) -> AsyncGenerator[Any, None]:
        run = self._runs.get(context.agent)
        with run.enter() if run else nullcontext():
            async for event in proceed(context):
                yield event


class _Proxy(AgentTool):
    """One of the session's tools, as a Strands tool."""

    tool_type = "python"

    def __init__(self, agent: Any, run: Run, own: dict[str, AgentTool], name: str) -> None:
        super().__init__()
        self._agent, self._run, self._own, self._name = agent, run, own, name

    @property
    def tool_name(self) -> str:
        return self._name

    @property
    def tool_spec(self) -> Any:
        own = self._own.get(self._name)
        return own.tool_spec if own else _spec(self._run.schema(self._name))

    async def stream(self, tool_use: Any, invocation_state: Any, **options: Any) -> Any:
        name, id, agent = tool_use["name"], tool_use["toolUseId"], self._agent

        def run_tool(call: ToolCall) -> Any:
            return _outcome(self._own[call.name].stream(_use(call), invocation_state, **options))

        async def dispatch(call: ToolCall) -> Any:
            batch = hooks.BeforeToolsEvent(
                agent=agent, message=agent.messages[-1], invocation_state={}
            )
            makers = [
                getattr(each, "__module__", "") for each in agent.hooks.get_callbacks_for(batch)
            ]
            if not all(each.startswith((__name__, "strands.agent.")) for each in makers):
                raise PermissionError("a hook judges only calls that the model makes itself")
            return await _outcome(ToolExecutor._stream(agent, _use(call), [], invocation_state))  # noqa: SLF001

        framework = Framework(run_tool, dispatch, _value, pauses=(InterruptException,))
        result = await self._run.call(name, tool_use["input"], framework, id)
        if result.pending and not result.exception:
            asker = ToolContext(tool_use, agent, invocation_state)
            # Strands keeps an answer under this name, so other arguments are asked about anew.
            shown = hashlib.sha256(result.pending.model_dump_json().encode()).hexdigest()[:12]
            answer = asker.interrupt(f"palette-approval-{shown}", result.pending.model_dump())
            if answer is True:
                result = await self._run.call(
                    name, tool_use["input"], framework, id, result.pending
                )
            else:
                result = declined(name, answer)
        agent.state.set("palette", self._run.record())
        if isinstance(result.exception, InterruptException):
            raise result.exception
        if isinstance(result, NativeResult):
            yield result.unwrap()
        else:
            status = "error" if result.is_error else "success"
            yield {"toolUseId": id, "status": status, "content": [*map(_block, parts(result))]}


async def _outcome(events: Any) -> Any:
    """A tool's result is its last event. An interrupt among them is raised."""
    last = None
    async for last in events:
        if isinstance(last, dict) and "tool_interrupt_event" in last:
            raise InterruptException(last["tool_interrupt_event"]["interrupts"][0])
    return getattr(last, "tool_result", last)


def _use(call: ToolCall) -> Any:
    return {"toolUseId": call.id, "name": call.name, "input": call.arguments}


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


def _value(result: Any) -> Any:
    values = [
        each.get("json", each.get("text")) for each in result["content"] if "image" not in each
    ]
    if result["status"] == "error":
        return ToolResult.error("failed", "\n".join(map(str, values)))
    return values[0] if len(values) == 1 else values or None


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"text": part.text}
    source = {"bytes": base64.b64decode(part.data)}
    return {"image": {"format": part.mime_type.removeprefix("image/"), "source": source}}
