"""Takes a call of LangChain's through the runtime, and pauses it as LangChain's own review does."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.func import task
from langgraph.types import interrupt

from palette import ImageContent, Pending, TextContent, ToolResult
from palette.hosts import (
    TOOL_CALL,
    CallingThread,
    Native,
    Run,
    StandIn,
    declined,
    text_or_blocks,
)

OwnTool = Callable[[Any], Awaitable[Any]]


class RuntimeTool(BaseTool):
    """One of the runtime's tools, as an ordinary LangChain tool. `InRuntime` runs it."""

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self.name} runs only in an agent that has PaletteMiddleware.")


class InRuntime(StandIn):
    """A tool whose call goes through the runtime, after all middleware has had its say."""

    def __init__(self, tool: BaseTool, run: Run, sent: dict[str, Any]) -> None:
        super().__init__(tool)
        self._palette_run, self._sent = run, sent

    def invoke(self, call: Any, config: Any = None) -> Any:
        thread = CallingThread()

        def run_own(call: Any) -> Awaitable[Any]:
            return thread.call(lambda: self.original.invoke(call, config))

        return thread.run(self._answer(call, run_own))

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        return await self._answer(call, lambda call: self.original.ainvoke(call, config))

    async def _answer(self, call: Any, run_own: OwnTool) -> Any:
        if isinstance(self.original, RuntimeTool):
            return await answer(self._palette_run, call)
        # The graph adds such values as its state. They are for the tool alone, not for guards.
        added = {k: v for k, v in call["args"].items() if self._sent.get(k, ...) is not v}
        injected = {key: value for key, value in added.items() if key not in self.original.args}
        arguments = {key: value for key, value in call["args"].items() if key not in injected}
        return await answer(
            self._palette_run,
            {**call, "args": arguments},
            lambda given: run_own({**call, "args": given | injected}),
        )


async def answer(run: Run, call: Any, own_tool: OwnTool | None = None) -> Any:
    """Return the message for a call, or what the user's own tool has returned."""
    name, id, arguments = call["name"], call["id"], call["args"]
    result = await run.calls.run(name, arguments, id, own_tool, _value)
    while isinstance(result, ToolResult) and result.pending:
        shown = await _as_first_shown(result.pending)
        match _decision(shown):
            case {"type": "approve"}:
                run.calls.approve(id, shown)
            case {"type": "edit", "edited_action": {"name": shown.name, "args": arguments}}:
                run.calls.approve(id, shown.model_copy(update={"arguments": arguments}))
            case other:
                result = declined(name, other.get("message"))
                break
        result = await run.calls.run(name, arguments, id, own_tool, _value)
    if isinstance(result, Native):
        return result.value
    return ToolMessage(
        text_or_blocks(result, _block),
        tool_call_id=id,
        # The graph ends a run on any result in the name of a `return_direct` tool.
        name=TOOL_CALL if own_tool and result.is_error else name,
        status="error" if result.is_error else "success",
    )


@task
def _palette_approval(pending: dict[str, Any]) -> dict[str, Any]:
    return pending


async def _as_first_shown(pending: Pending) -> Pending:
    """A resumed node runs again from its start, but a task gives what it gave the first time."""
    stored: Any = _palette_approval(pending.model_dump())
    return Pending(**(await stored if asyncio.isfuture(stored) else stored.result()))


def _decision(pending: Pending) -> dict[str, Any]:
    """Interrupt as `HumanInTheLoopMiddleware` does, so that one review screen serves both."""
    action = {"name": pending.name, "args": pending.arguments, "description": pending.reason}
    review = {"action_name": pending.name, "allowed_decisions": ["approve", "edit", "reject"]}
    match interrupt({"action_requests": [action], "review_configs": [review]}):
        case {"decisions": [{"type": "approve" | "edit" | "reject"} as decision]}:
            return dict(decision)
    return {"message": 'the answer was not of the form {"decisions": [{"type": "approve"}]}.'}


def _value(returned: Any) -> Any:
    if not isinstance(returned, ToolMessage):
        return None  # a Command is for the graph
    has_failed = returned.status == "error"
    return ToolResult.error("failed", returned.text) if has_failed else returned.content


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
