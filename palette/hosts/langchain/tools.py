"""Runs a LangChain tool call through the runtime."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.errors import GraphBubbleUp

from palette import ImageContent, TextContent, ToolResult
from palette.hosts import TOOL_CALL, Native, Run
from palette.hosts.langchain.review import Review, with_edit_notice
from palette.hosts.stand_in import StandIn
from palette.runtime import CallingThread
from palette.session import text_or_blocks

RunTool = Callable[[Any], Awaitable[Any]]


class RuntimeTool(BaseTool):
    """A runtime tool, as an ordinary LangChain tool. Only an `InRuntime` proxy can run it."""

    position: Any = None
    """On the `tool_call` that a graph holds: the middleware's `Position` in that graph."""

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self.name} runs only in an agent that has PaletteMiddleware.")


class InRuntime(StandIn):
    """A proxy for a tool, which sends the call through the runtime after all middleware has run."""

    def __init__(self, tool: BaseTool, run: Run, sent: dict[str, Any]) -> None:
        super().__init__(tool)
        self._palette_run, self._sent = run, sent

    def invoke(self, call: Any, config: Any = None) -> Any:
        thread = CallingThread()

        def run_original(call: Any) -> Awaitable[Any]:
            return thread.call(lambda: self.original.invoke(call, config))

        return thread.run(self._answer(call, run_original))

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        return await self._answer(call, lambda call: self.original.ainvoke(call, config))

    async def _answer(self, call: Any, run_original: RunTool) -> Any:
        if isinstance(self.original, RuntimeTool):
            return await answer(self._palette_run, call)
        # The graph injects extra arguments, such as its state. The tool gets them, but guards
        # don't.
        added = {k: v for k, v in call["args"].items() if self._sent.get(k, ...) is not v}
        injected = {key: value for key, value in added.items() if key not in self.original.args}
        arguments = {key: value for key, value in call["args"].items() if key not in injected}
        return await answer(
            self._palette_run,
            {**call, "args": arguments},
            lambda given: run_original({**call, "args": given | injected}),
            lambda text: _without_body(self.original, text).invoke(call),
        )


def _without_body(tool: BaseTool, refusal: str) -> BaseTool:
    """Return a tool that validates arguments as `tool` does, and refuses those that pass."""

    def refuse(*_: Any, **__: Any) -> None:
        raise ToolException(refusal)

    return StructuredTool(
        name=TOOL_CALL if tool.return_direct else tool.name,
        args_schema=tool.args_schema or tool.get_input_schema(),
        func=refuse,
        handle_tool_error=True,
        handle_validation_error=tool.handle_validation_error,
    )


async def answer(
    run: Run,
    call: Any,
    run_framework_tool: RunTool | None = None,
    on_invalid: Callable[[str], Any] | None = None,
) -> Any:
    """Run a call, pausing for any approval. Return its message, or the framework tool's value.

    `on_invalid` answers in the runtime's place if guards could not judge the arguments.
    """
    review = Review(run, call)
    await review.resume()
    if review.edited is None:
        return await _execute(run, call, review, run_framework_tool, on_invalid)
    edited = {**call, "args": review.edited}
    return with_edit_notice(await _execute(run, edited, review, run_framework_tool), edited)


async def _execute(
    run: Run,
    call: Any,
    review: Review,
    run_framework_tool: RunTool | None,
    on_invalid: Callable[[str], Any] | None = None,
) -> Any:
    name, id, arguments = call["name"], call["id"], call["args"]
    returned = None

    def value_of(native: Any) -> Any:
        nonlocal returned
        return _value(returned := native)

    try:
        result = await run.call(name, arguments, id, run_framework_tool, value_of)
    except GraphBubbleUp:
        review.suspend()
        raise
    if isinstance(result, ToolResult) and result.pending:
        review.ask()
    if isinstance(result, Native):
        return result.value
    if on_invalid and result.error_code == "invalid_arguments":
        return on_invalid(result.text)
    if isinstance(returned, ToolMessage) and _only_adds_text(result, returned):
        return returned.model_copy(update={"content": result.text})  # it keeps its artifact
    return ToolMessage(
        text_or_blocks(result, _block),
        tool_call_id=id,
        # Rename an error, as any result named after a `return_direct` tool would end the run.
        name=TOOL_CALL if run_framework_tool and result.is_error else name,
        status="error" if result.is_error else "success",
    )


def _only_adds_text(result: ToolResult, returned: ToolMessage) -> bool:
    """The definitions of the tools that a call has unlocked are appended to its result."""
    is_text = isinstance(returned.content, str)
    return is_text and not result.is_error and result.text.startswith(f"{returned.content}\n")


def _value(returned: Any) -> Any:
    if not isinstance(returned, ToolMessage):
        return None  # a Command is for the graph
    has_failed = returned.status == "error"
    return ToolResult.error("failed", returned.text) if has_failed else returned.content


def _block(part: TextContent | ImageContent) -> Any:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
