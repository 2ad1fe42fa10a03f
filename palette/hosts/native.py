"""Calls back into a framework, to run its own tools and to apply its policy to programs."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from palette.runtime import Agent, Proceed, ToolCall, ToolResult


class NativeResult(ToolResult):
    """The result of one of the framework's own tools.

    Attributes:
        native: What the tool returned, to be handed back to the framework as it is.
    """

    native: Any = Field(default=None, exclude=True, repr=False)

    def unwrap(self) -> Any:
        """Return `native`, or raise what the tool raised, such as a retry or a pause."""
        if self.exception:
            raise self.exception
        return self.native


@dataclass(frozen=True)
class Framework:
    """What an adapter can do for the runtime during one call.

    Attributes:
        run_tool: Runs one of the framework's own tools, and returns what that returns.
        dispatch: Sends a program's call through the framework as if the model had made it, so
            that it comes back to `Run.call` with the same id. It raises, or returns an error
            result, if the framework refuses or would pause.
        value_of: Gives the value, or an error result, in what either of those returns.
        fatal: The exceptions from `dispatch` that end the run. They are raised after the program.
        pauses: The exceptions by which one of its tools pauses the run.
    """

    run_tool: Callable[[ToolCall], Awaitable[Any]]
    dispatch: Callable[[ToolCall], Awaitable[Any]]
    value_of: Callable[[Any], Any]
    fatal: tuple[type[Exception], ...] = ()
    pauses: tuple[type[Exception], ...] = ()


@dataclass
class NestedCall:
    """A program's call, which waits in a wrapper while the framework applies its policy."""

    call: ToolCall
    proceed: Proceed
    result: ToolResult | None = field(default=None, init=False)

    async def finish(self, name: str, arguments: Any) -> ToolResult:
        """Go on with the call, now that the framework has let it through to `Run.call`."""
        if name != self.call.name:
            return ToolResult.error("denied", "A program's call cannot go to another tool.")
        self.result = await self.proceed(replace(self.call, arguments=arguments))
        return self.result


calling: ContextVar[tuple[Agent, Framework]] = ContextVar("calling")
"""The run whose call is under way in this task."""


def framework_of(call: ToolCall) -> Framework | None:
    agent, framework = calling.get((None, None))
    return framework if agent is call.agent else None


async def run_native(call: ToolCall) -> ToolResult:
    """The handler of every tool that belongs to a framework."""
    if (framework := framework_of(call)) is None:
        text = f"{call.name!r} belongs to an agent framework, and runs only in that agent's run."
        return ToolResult.error("failed", text)
    try:
        native = await framework.run_tool(call)
    except Exception as error:
        text = f"Tool {call.name!r} failed: {type(error).__name__}"
        if isinstance(error, framework.pauses):
            text += " It would pause the run, which a nested call cannot. Call the tool directly."
        return NativeResult(error_code="failed", text=text, exception=error)
    return NativeResult(**dict(_as_result(framework, native)), native=native)


async def dispatch_nested(framework: Framework, nested: NestedCall) -> ToolResult:
    """Send a program's call through the framework, and return the result for the program."""
    try:
        returned = await framework.dispatch(nested.call)
    except framework.fatal:
        raise
    except Exception as error:
        if nested.result and nested.result.is_error:
            return nested.result
        text = (
            f"{nested.call.name!r} was refused in the program ({type(error).__name__}: "
            f"{error!s:.300}). If it needs approval, call the tool directly."
        )
        if nested.result:
            return ToolResult.error("failed", f"{nested.call.name!r} ran, but then: {error!s:.300}")
        return ToolResult.error("denied", text)
    final, ours = _as_result(framework, returned), nested.result
    # Ours has the structured value, but the framework's hooks may have reworded or redacted it.
    if ours and (ours.text == final.text or ours.pending or not (ours.text or final.is_error)):
        return ours
    return final


def _as_result(framework: Framework, native: Any) -> ToolResult:
    value = framework.value_of(native)
    if isinstance(value, ToolResult):
        return value
    return ToolResult(value=to_jsonable_python(value, fallback=str, bytes_mode="base64"))
