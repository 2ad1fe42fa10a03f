"""The tool that LangChain runs in the end, after all middleware, for each call of ours."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import interrupt

from palette.hosts import Framework, NativeResult, Run
from palette.hosts.langchain.messages import refusal_of_reply
from palette.hosts.langchain.programs import dispatch
from palette.manager import TOOL_SEARCH
from palette.runtime import ImageContent, Pending, TextContent, ToolCall, ToolResult, run_blocking
from palette.session import TOOL_CALL, declined, text_or_blocks

_COPIED = ("description", "return_direct", "metadata", "tags", "extras")


class Proxy(BaseTool):
    """Stands for one tool in one call. Guards run in here, so they see the final arguments."""

    description: str = ""
    palette_run: Run
    request: Any
    own: Any
    """The framework's own tools, by name."""

    @classmethod
    def standing_in(
        cls, request: ToolCallRequest, run: Run, own: dict[str, BaseTool]
    ) -> ToolCallRequest:
        """Return `request` with a proxy as its tool, for the middleware after ours."""
        name = request.tool_call["name"]
        fields = {key: getattr(own[name], key) for key in _COPIED} if name in own else {}
        schema = own[name].tool_call_schema if name in own else {"type": "object", "properties": {}}
        proxy = cls(
            name=name, args_schema=schema, palette_run=run, request=request, own=own, **fields
        )
        # Without this, a reviewer's edit could go straight to a hidden tool, past the guards.
        others = [tool for tool in request.runtime.tools if tool.name not in own]
        return replace(request, tool=proxy, runtime=replace(request.runtime, tools=others))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return run_blocking(self._answer(input, config, is_async=False))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await self._answer(input, config, is_async=True)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Call this tool with invoke() or ainvoke().")

    async def _answer(self, asked: Any, config: RunnableConfig | None, is_async: bool) -> Any:
        name, id, sent = asked["name"], asked["id"], self.request.tool_call["args"]
        real, _ = self.palette_run.session.resolve(name, asked["args"])
        if real not in (name, TOOL_CALL):
            # The graph's policy has not seen this call under its real name.
            text = f"Unknown tool {real!r:.260}: no tool of that name is available."
            return ToolMessage(text, tool_call_id=id, name=name, status="error")
        # The graph adds such values as its state. They are for the tool alone, and may be no JSON.
        added = [key for key, value in asked["args"].items() if sent.get(key, ...) is not value]
        injected = {k: asked["args"][k] for k in added if name in self.own and k not in self.args}
        arguments = {key: value for key, value in asked["args"].items() if key not in injected}

        async def run_tool(call: ToolCall) -> Any:
            given = call.arguments | (injected if call.name == name else {})
            native, tool = {**asked, "name": call.name, "args": given}, self.own[call.name]
            if is_async:
                return await tool.ainvoke(native, config)
            return await asyncio.to_thread(tool.invoke, native, config)

        framework = Framework(
            run_tool,
            partial(dispatch, self.request, is_async=is_async),
            _value,
            pauses=(GraphBubbleUp,),
        )

        async def attempt(arguments: Any, approved: bool = False) -> ToolResult:
            result = await self.palette_run.call(name, arguments, framework, id, approved)
            if isinstance(result.exception, GraphBubbleUp):
                raise result.exception
            return result

        result = refusal_of_reply(self.request.state["messages"], id) or await attempt(arguments)
        if result.pending:
            match _decision(result.pending):
                case {"type": "approve"}:
                    result = await attempt(arguments, approved=True)
                case {"type": "edit", "edited_action": {"name": self.name, "args": edited}}:
                    # Unapproved first, so that a guard's own interrupt is not taken as answered.
                    result = await attempt(edited)
                    result = await attempt(edited, approved=True) if result.pending else result
                case other:
                    result = declined(name, other.get("message"))
        if isinstance(result, NativeResult):
            return result.unwrap()
        return ToolMessage(
            text_or_blocks(result, _block),
            tool_call_id=id,
            # The graph ends a run on any result in the name of a `return_direct` tool.
            name=TOOL_SEARCH if self.return_direct else name,
            status="error" if result.is_error else "success",
        )


def _decision(pending: Pending) -> dict[str, Any]:
    """Interrupt as `HumanInTheLoopMiddleware` does, so that one review screen serves both."""
    action = {"name": pending.name, "args": pending.arguments, "description": pending.reason}
    review = {"action_name": pending.name, "allowed_decisions": ["approve", "edit", "reject"]}
    match interrupt({"action_requests": [action], "review_configs": [review]}):
        case {"decisions": [{"type": "approve" | "edit" | "reject"} as decision]}:
            return dict(decision)
    return {"message": 'the answer was not of the form {"decisions": [{"type": "approve"}]}.'}


def _value(answer: Any) -> Any:
    if isinstance(answer, ToolMessage):
        return (
            ToolResult.error("failed", answer.text) if answer.status == "error" else answer.content
        )
    return answer if isinstance(answer, ToolResult) else None  # a Command is for the graph


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
