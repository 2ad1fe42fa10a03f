"""The whole path of a call: wrappers, lookup, validation, guards, and then the handler."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from palette.runtime.call import Ask, Guard, OnProgress, ToolCall, new_call_id
from palette.runtime.lookup import Lookup
from palette.runtime.payloads import as_result, collected, json_object
from palette.runtime.result import ErrorCode, Pending, TextContent, ToolResult
from palette.runtime.threads import in_thread, on_loop
from palette.runtime.tool import Tool
from palette.runtime.validation import check_arguments, coerced, invalid_arguments

if TYPE_CHECKING:
    from palette.runtime.agents import Agent
    from palette.runtime.core import ToolRuntime

logger = logging.getLogger("palette")

# The list is emptied when the handler returns, because a task that it started keeps this value.
_running: ContextVar[list[ToolCall]] = ContextVar("running_call")

MAX_CAUSE_CHARS = 20_000
"""An exception may quote its whole input."""

_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


def current_call() -> ToolCall | None:
    return next(iter(_running.get(())), None)


class Execution:
    """One call, from `ToolRuntime.execute` to its result."""

    def __init__(
        self,
        runtime: "ToolRuntime",
        agent: "Agent | str | None",
        name: str,
        arguments: object,
        id: str | None,
        approved: bool | Pending,
        on_progress: OnProgress | None,
    ) -> None:
        self._runtime = runtime
        self._approved_call = approved if isinstance(approved, Pending) else None
        with runtime.batch():
            self._lookup = Lookup(runtime, agent, nested=current_call() is not None)
            self._hooks = runtime._chain(self._lookup.agent)
        self._malformed: ToolResult | None = None
        self._call = ToolCall(
            name,
            self._read_arguments(name, arguments),
            self._lookup.agent,
            current_call(),
            on_progress,
            id=id or (approved.id if isinstance(approved, Pending) else new_call_id()),
            approved=approved is True or isinstance(approved, Pending),
        )

    async def run(self) -> ToolResult:
        """Send the call through the wrappers, and tell the receivers of `tool_called`."""
        try:
            result = await self._through_wrappers(self._call, 0)
        except asyncio.CancelledError:
            self._announce(ToolResult.error("failed", "The call was cancelled."))
            raise
        self._announce(result)
        return result

    async def check(self) -> ToolResult | None:
        """Return the refusal that `run` would give, without running a wrapper or the handler."""
        admitted = await self._admit(self._call)
        return admitted if isinstance(admitted, ToolResult) else None

    def _read_arguments(self, name: str, arguments: object) -> dict[str, Any]:
        """Copy and coerce them before any hook runs, so that all see what the handler gets."""
        try:
            copied = json_object(arguments)
        except ValueError as error:
            self._malformed = invalid_arguments(name, [((), str(error))])
            return {}
        with suppress(Exception):  # `_admit` reports a restriction that fails
            if isinstance(tool := self._lookup.find(name), Tool):
                return coerced(tool.parameters, copied)
        return copied

    def _announce(self, result: ToolResult) -> None:
        self._runtime.signals.tool_called.notify(self._runtime, call=self._call, result=result)

    async def _through_wrappers(self, call: ToolCall, position: int) -> ToolResult:
        if position == len(self._hooks.wrappers):
            return await self._attempt(call)

        inner: list[ToolResult] = []

        async def proceed(changed: ToolCall = call, /) -> ToolResult:
            if changed is not call:
                changed = replace(call, arguments=json_object(changed.arguments))
            inner.append(await self._through_wrappers(changed, position + 1))
            return inner[-1]

        try:
            result = await self._hooks.wrappers[position](call, proceed)
            if not isinstance(result, ToolResult):
                raise TypeError("it must return a ToolResult, as in `return await proceed(call)`")
        except _FAILURES as error:
            return self._failure("failed", f"A wrapper of {call.name!r} failed", error)
        return result if any(result is each for each in inner) else _rebuilt(result, inner)

    async def _attempt(self, call: ToolCall) -> ToolResult:
        """Admit the call and run its handler. This is what the innermost wrapper proceeds to."""
        if (shown := self._approved_call) and not _is_same_call(shown, call):
            call = replace(call, approved=False)
        tool = await self._admit(call)
        if isinstance(tool, ToolResult):
            return tool
        if not self._hooks.wrappers:
            return await self._run_handler(tool, call)
        validated = to_json(call.arguments)
        try:
            return await self._run_handler(tool, call)
        finally:
            _restore_arguments(call, validated)  # a wrapper may try again

    async def _admit(self, call: ToolCall) -> Tool | ToolResult:
        """Return the tool if lookup, validation and the guards allow it, or the refusal."""
        tool = self._look_up(call)
        if isinstance(tool, ToolResult):
            return self._lookup.with_suggestions(call.name, tool)
        invalid = self._malformed or check_arguments(call.name, tool.parameters, call.arguments)
        if invalid:
            return invalid
        if not self._hooks.guards:
            return tool
        if refusal := await self._ask_guards(call):
            return refusal
        # A guard can take minutes, in which the agent may have lost the tool.
        now = self._look_up(call)
        return now if isinstance(now, ToolResult) else tool

    def _look_up(self, call: ToolCall) -> Tool | ToolResult:
        try:
            return self._lookup.find(call.name)
        except Exception as error:
            return self._failure("denied", "A restriction failed", error)

    async def _ask_guards(self, call: ToolCall) -> ToolResult | None:
        """Return the first denial, or else one pending result for every `Ask`, or else None."""
        validated = to_json(call.arguments)
        reasons: list[str] = []
        pause: Exception | None = None
        for guard in self._hooks.guards:
            try:
                answer = await _answer_of(guard, call)
            except self._hooks.pauses as error:
                answer, pause = Ask("The host has paused this call."), pause or error
            except _FAILURES as error:
                text = f"The call to {call.name!r} was denied: a guard failed"
                return self._failure("denied", text, error)
            finally:
                if _restore_arguments(call, validated):
                    logger.warning(
                        "The guard %r changed a call's arguments, and that was undone. "
                        "To change them, use runtime.around.",
                        guard,
                    )
            if isinstance(answer, Ask):
                reasons.append(str(answer.reason))
            elif answer is not None:
                return ToolResult.error("denied", f"The call to {call.name!r} was denied: {answer}")
        if call.approved or not reasons:
            return None
        reason = " ".join(dict.fromkeys(reasons))
        return ToolResult(
            error_code="denied",
            text=f"The call to {call.name!r} needs approval, so it did not run: {reason}",
            pending=Pending(
                id=call.id, name=call.name, arguments=from_json(validated), reason=reason
            ),
            exception=pause,
        )

    async def _run_handler(self, tool: Tool, call: ToolCall) -> ToolResult:
        deadline = asyncio.timeout(tool.timeout)
        token = _running.set(running := [call])
        try:
            async with deadline:
                result = await on_loop(tool.loop, lambda: _invoke(tool, call))
        except _FAILURES as error:
            if isinstance(error, TimeoutError) and deadline.expired():
                text = f"Tool {tool.name!r} gave no result within {tool.timeout:g} s."
                return ToolResult.error("timeout", f"{text} It may still take effect.")
            return self._failure("failed", f"Tool {tool.name!r} failed", error)
        finally:
            running.clear()
            _running.reset(token)
        # A handler may pass on a nested call's result. Approving this call would not answer that.
        return result.model_copy(update={"pending": None}) if result.pending else result

    def _failure(self, code: ErrorCode, what: str, error: BaseException) -> ToolResult:
        """Turn what the user's code raised into a result. The caller's cancellation is raised."""
        cause = f"{type(error).__name__}: {error}"[:MAX_CAUSE_CHARS]
        if isinstance(error, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise error
            cause = "its own work was cancelled."
        if not isinstance(error, self._hooks.pauses):
            logger.warning("%s", what, exc_info=error)
        return ToolResult(error_code=code, text=f"{what}: {cause}", exception=error)


def _is_same_call(shown: Pending, call: ToolCall) -> bool:
    return (shown.id, shown.name, shown.arguments) == (call.id, call.name, call.arguments)


async def _answer_of(guard: Guard, call: ToolCall) -> str | Ask | None:
    returned = guard(call)
    answer = await returned if inspect.isawaitable(returned) else returned
    if isinstance(answer, bool):
        return f"a guard returned {answer}, but must return a reason, an Ask, or None to allow"
    return answer


async def _invoke(tool: Tool, call: ToolCall) -> ToolResult:
    def start() -> ToolResult | Awaitable[Any]:
        outcome = tool.handler(call)
        if isinstance(outcome, AsyncIterator):
            return collected(outcome)
        # Made here, on a sync handler's thread, because making it runs a generator to its end.
        return outcome if inspect.isawaitable(outcome) else as_result(outcome)

    try:
        is_async = inspect.iscoroutinefunction(tool.handler)
        started = start() if is_async else await asyncio.wrap_future(in_thread(start))
        return started if isinstance(started, ToolResult) else as_result(await started)
    except SystemExit as error:  # a wrapped command-line parser must not end the host
        raise RuntimeError(f"it tried to exit with {error.code!r}") from error


def _rebuilt(result: ToolResult, originals: list[ToolResult]) -> ToolResult:
    """Validate a result that a wrapper has made.

    A wrapper that redacts with `model_copy(update={"text": ...})` leaves the old text in `content`,
    so that is replaced too.
    """
    fields = {name: getattr(result, name) for name in ToolResult.model_fields}
    if any(result.content == old.content and result.text != old.text for old in originals):
        images = [part for part in result.content if part.type == "image"]
        fields["content"] = (TextContent(text=result.text), *images)
    return ToolResult(**fields)


def _restore_arguments(call: ToolCall, validated: bytes) -> bool:
    """Put the validated arguments back, and tell whether they had been changed."""
    with suppress(ValueError):  # they may no longer be JSON
        if to_json(call.arguments) == validated:
            return False
    call.arguments.clear()
    call.arguments.update(from_json(validated))
    return True
