"""The whole path of a call: wrappers, lookup, validation, guards, and then the handler."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json, to_json

from palette.runtime.approvals import Approval, tenant_mismatch, tenant_of_call, used_already
from palette.runtime.call import Ask, Guard, Handler, OnProgress, ToolCall, new_call_id
from palette.runtime.handlers import current_call, run_handler
from palette.runtime.lookup import Lookup
from palette.runtime.payloads import json_object
from palette.runtime.result import ErrorCode, Pending, TextContent, ToolError, ToolResult
from palette.runtime.schema.validation import (
    check_arguments,
    invalid_arguments,
    may_be_slow,
)
from palette.runtime.threads import in_thread
from palette.runtime.tool import Tool

if TYPE_CHECKING:
    from palette.runtime.agents import Agent
    from palette.runtime.core import ToolRuntime

logger = logging.getLogger("palette")

T = TypeVar("T")

MAX_CAUSE_CHARS = 20_000
"""An exception may quote its whole input."""

_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


class Execution:
    """One call, from `ToolRuntime.execute` to its result."""

    def __init__(
        self,
        runtime: "ToolRuntime",
        agent: "Agent | str | None",
        name: str,
        arguments: object,
        id: str | None = None,
        approved: bool | Pending = False,
        on_progress: OnProgress | None = None,
        in_program: bool = False,
        handler: Handler | None = None,
    ) -> None:
        self._runtime = runtime
        shown = approved if isinstance(approved, Pending) else None
        self._approval = Approval(runtime._approvals, shown) if shown else None
        self._handler = handler
        self._is_rehearsal = False
        with runtime.batch():
            self._lookup = Lookup(runtime, agent, in_program)
            self._hooks = runtime._chain(self._lookup.agent)
        self._malformed: ToolResult | None = None
        try:
            copied = json_object(arguments)
        except ValueError as error:
            copied, self._malformed = {}, invalid_arguments(name, [((), str(error))])
        self._call = ToolCall(
            name,
            copied,
            self._lookup.agent,
            current_call(),
            on_progress,
            id=id or (shown.id if shown else new_call_id()),
            approved=approved is True or shown is not None,
            in_program=in_program,
        )

    async def run(self) -> ToolResult:
        """Send the call through the wrappers, and tell the receivers of `tool_called`."""
        try:
            await self._coerce()
            result = await self._through_wrappers(self._call, 0)
        except asyncio.CancelledError:
            self._announce(ToolResult.error("failed", "The call was cancelled."))
            raise
        self._announce(result)
        return result

    async def check(self, wrappers: bool) -> ToolResult | None:
        """Return the refusal that `run` would give, without running the handler."""
        await self._coerce()
        self._is_rehearsal = True
        result = await self._through_wrappers(
            self._call, 0 if wrappers else len(self._hooks.wrappers)
        )
        return result if result.is_error else None

    async def _coerce(self) -> None:
        """Read the arguments before any hook runs, so that all see what the handler gets."""
        with suppress(Exception):  # `_admit` reports a restriction that fails
            if isinstance(tool := self._lookup.find(self._call.name), Tool):
                sent = self._call.arguments
                meant = await _off_loop_if_slow(tool, sent, lambda: tool.read(sent))
                if meant is not sent:
                    self._call = replace(self._call, arguments=meant)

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
                raise ToolError("it must return a ToolResult, as in `return await proceed(call)`")
        except _FAILURES as error:
            return self._failure("failed", f"A wrapper of {call.name!r} failed", error)
        return result if any(result is each for each in inner) else _rebuilt(result, inner)

    async def _attempt(self, call: ToolCall) -> ToolResult:
        """Admit the call and run its handler. This is what the innermost wrapper proceeds to."""
        if self._approval and not self._holds_for(self._approval, call):
            call = replace(call, approved=False)
        elif self._approval and self._approval.was_used_before():
            return used_already(call.name)  # whatever the guards would ask by now
        tool = await self._admit(call)
        if isinstance(tool, ToolResult):
            return tool
        if self._approval and call.approved and (refusal := await self._spend(self._approval)):
            return refusal
        if self._is_rehearsal:
            return ToolResult()
        if not self._hooks.wrappers:
            return await self._run_handler(tool, call)
        validated = to_json(call.arguments)
        try:
            return await self._run_handler(tool, call)
        finally:
            _restore_arguments(call, validated)  # a wrapper may try again

    def _holds_for(self, approval: Approval, call: ToolCall) -> bool:
        if mismatch := tenant_mismatch(approval.shown, self._lookup.resolver()):
            logger.warning("%s", mismatch)
        return not mismatch and approval.is_for(call)

    async def _spend(self, approval: Approval) -> ToolResult | None:
        """Spend the approval, or return the refusal."""
        name = approval.shown.name
        try:
            return None if await approval.spend() else used_already(name)
        except _FAILURES as error:
            text = f"The call to {name!r} did not run, as its approval could not be recorded"
            return self._failure("denied", text, error)

    async def _admit(self, call: ToolCall) -> Tool | ToolResult:
        """Return the tool if lookup, validation and the guards allow it, or the refusal."""
        tool = self._look_up(call)
        if isinstance(tool, ToolResult):
            return self._lookup.with_suggestions(call.name, tool)
        invalid = self._malformed or await self._validate(tool, call)
        if refusal := invalid or await self._ask_guards(call):
            return refusal
        # A guard can take minutes, in which the agent may have lost the tool.
        now = self._look_up(call)
        return now if isinstance(now, ToolResult) else tool

    async def _validate(self, tool: Tool, call: ToolCall) -> ToolResult | None:
        # A framework may read "yes" as true, so a guard must not be left to judge the "yes".
        if tool.external and not self._hooks.guards:
            return None
        check = partial(check_arguments, call.name, tool._checked_schema(), call.arguments)
        return await _off_loop_if_slow(tool, call.arguments, check)

    def _look_up(self, call: ToolCall) -> Tool | ToolResult:
        try:
            return self._lookup.find(call.name)
        except Exception as error:
            return self._failure("denied", "A restriction failed", error)

    async def _ask_guards(self, call: ToolCall) -> ToolResult | None:
        """Return the first denial, or else one pending result for every `Ask`, or else None."""
        if not self._hooks.guards:
            return None
        validated = to_json(call.arguments)
        questions: list[str] = []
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
                questions.append(str(answer.reason))
            elif answer is not None:
                return ToolResult.error("denied", f"The call to {call.name!r} was denied: {answer}")
        questions = [*dict.fromkeys(questions)]
        is_answered = call.approved and (
            self._approval is None or self._approval.answers(questions)
        )
        if is_answered or not questions:
            return None
        tenant = tenant_of_call(self._lookup.resolver(), call.name)
        pending = self._runtime._approvals.ask(call, questions, tenant)
        return ToolResult(
            error_code="denied",
            text=f"The call to {call.name!r} needs approval, so it did not run: {pending.reason}",
            pending=pending,
            exception=pause,
        )

    async def _run_handler(self, tool: Tool, call: ToolCall) -> ToolResult:
        try:
            result = await run_handler(tool, call, self._handler if tool.external else None)
        except _FAILURES as error:
            result = self._failure("failed", f"Tool {tool.name!r} failed", error)
        if self._approval and isinstance(result.exception, self._hooks.pauses):
            self._approval.refund()
        # A handler may pass on a nested call's result. Approving this call would not answer that.
        return result.model_copy(update={"pending": None}) if result.pending else result

    def _failure(self, code: ErrorCode, what: str, error: BaseException) -> ToolResult:
        """Turn what the user's code raised into a result. The caller's cancellation is raised."""
        is_for_model = isinstance(error, ToolError)
        cause = str(error)[:MAX_CAUSE_CHARS] if is_for_model else type(error).__name__
        if isinstance(error, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise error
            cause = "its own work was cancelled."
        if not isinstance(error, self._hooks.pauses):
            level = logging.INFO if is_for_model and not error.__cause__ else logging.WARNING
            logger.log(level, "%s", what, exc_info=error)
        return ToolResult(error_code=code, text=f"{what}: {cause}", exception=error)


async def _off_loop_if_slow(tool: Tool, arguments: Any, check: Callable[[], T]) -> T:
    if may_be_slow(tool.parameters, arguments):
        return await asyncio.wrap_future(in_thread(check))
    return check()


async def _answer_of(guard: Guard, call: ToolCall) -> str | Ask | None:
    returned = guard(call)
    answer = await returned if inspect.isawaitable(returned) else returned
    if isinstance(answer, bool):
        return f"a guard returned {answer}, but must return a reason, an Ask, or None to allow"
    return answer


def _rebuilt(result: ToolResult, originals: list[ToolResult]) -> ToolResult:
    """Validate a result that a wrapper has made.

    A wrapper that redacts with `model_copy(update={"text": ...})` leaves the old text in `content`,
    so that is replaced too.
    """
    fields = {name: getattr(result, name) for name in ToolResult.model_fields}
    if any(result.content == old.content and result.text != old.text for old in originals):
        images = [part for part in result.content if part.type == "image"]
        fields["content"] = (TextContent(text=result.text), *images)
    rebuilt = ToolResult(**fields)
    # An unchanged copy stands for its original, which may be of a subclass that holds more.
    unchanged = (old for old in originals if vars(rebuilt).items() <= vars(old).items())
    return next(unchanged, rebuilt)


def _restore_arguments(call: ToolCall, validated: bytes) -> bool:
    """Put the validated arguments back, and tell whether they had been changed."""
    with suppress(ValueError):  # they may no longer be JSON
        if to_json(call.arguments) == validated:
            return False
    call.arguments.clear()
    call.arguments.update(from_json(validated))
    return True
