"""Runs one tool call, from `ToolRuntime.execute` to its result.

The steps, in order:

1. Copy and coerce the arguments, so that every hook sees what the handler will get.
2. Enter the wrappers. They enclose steps 3 to 5, so they see refusals and can retry.
3. Admit the call: look the tool up, validate the arguments and ask the guards.
4. Spend the approval, if the call has one.
5. Run the handler.
6. Send `tool_called`.

An exception from a handler, hook or restriction becomes an error result. Only cancellation of the
caller is raised.
"""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json, to_json

from palette.runtime.approvals.pauses import Pause, Resumed
from palette.runtime.approvals.pending import Pending
from palette.runtime.approvals.validity import Approval, needs_approval, request_for, used_already
from palette.runtime.call import Ask, Guard, Handler, OnProgress, ToolCall, new_call_id
from palette.runtime.handlers import current_call, run_handler
from palette.runtime.lookup import Lookup
from palette.runtime.payloads import json_object
from palette.runtime.result import ErrorCode, TextContent, ToolError, ToolResult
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
"""The limit on an exception's message in a result, as the message may quote a whole input."""

_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


class Execution:
    """The state of one call. `run` executes the call, and `check` does a dry run."""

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
        resumed: Resumed | None = None,
    ) -> None:
        self._runtime = runtime
        self._handler = handler
        self._is_dry_run = False
        self._approval: Approval | None = None
        self._paused: ToolResult | None = None
        with runtime.batch():
            self._lookup = Lookup(runtime, agent, in_program)
            self._hooks = runtime._chain(self._lookup.agent)
            if isinstance(name, str) and name not in runtime._global.tools:
                name = self._lookup.resolver().registered_name(name)
            if isinstance(approved, Pending):
                self._approval = Approval(runtime._approval_keys, approved, self._lookup.resolver())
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
            id=self._approval.call_id(id) if self._approval else id or new_call_id(),
            approved=approved is True,
            resumed=resumed,
            in_program=in_program,
        )
        self._copies: list[ToolCall] = []
        """The forms of the call that wrappers have seen, if it comes with an approval."""

    async def run(self) -> ToolResult:
        """Run the call through the wrappers, and then send `tool_called`."""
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
        self._is_dry_run = True
        first_wrapper = 0 if wrappers else len(self._hooks.wrappers)
        result = await self._through_wrappers(self._call, first_wrapper)
        return result if result.is_error else None

    async def _coerce(self) -> None:
        """Coerce the arguments before any hook runs, so that hooks see what the handler gets."""
        with suppress(Exception):  # if a restriction raises, `_admit` reports it later
            tool = self._lookup.find(self._call.name)
            if isinstance(tool, Tool):
                sent = self._call.arguments
                coerced = await _off_loop_if_slow(tool, sent, lambda: tool.read(sent))
                if coerced is not sent:
                    self._call = replace(self._call, arguments=coerced)

    def _announce(self, result: ToolResult) -> None:
        self._runtime.signals.tool_called.notify(self._runtime, call=self._call, result=result)

    async def _through_wrappers(self, call: ToolCall, position: int) -> ToolResult:
        """Run the wrappers from index `position` on, with `_attempt` as the innermost step."""
        if self._approval:
            self._copies.append(call)
            self._set_approved(self._approval.holds_for(call))
        if position == len(self._hooks.wrappers):
            return await self._attempt(call)

        inner_results: list[ToolResult] = []

        async def proceed(changed: ToolCall = call, /) -> ToolResult:
            if changed is not call:
                changed = replace(call, arguments=json_object(changed.arguments))
            inner_results.append(await self._through_wrappers(changed, position + 1))
            return inner_results[-1]

        try:
            result = await self._hooks.wrappers[position](call, proceed)
            if not isinstance(result, ToolResult):
                raise ToolError("it must return a ToolResult, as in `return await proceed(call)`")
        except _FAILURES as error:
            return self._failure("failed", f"A wrapper of {call.name!r} failed", error)
        is_passed_through = any(result is each for each in inner_results)
        return result if is_passed_through else _rebuilt(result, inner_results)

    async def _attempt(self, call: ToolCall) -> ToolResult:
        """Admit the call and run its handler. A wrapper that retries runs this more than once."""
        if self._paused:  # a retry would start the handler's work from the beginning
            return self._paused
        if self._approval and (refusal := self._approval.refusal(call)):
            logger.warning("%s", refusal.text)
            return refusal
        tool = await self._admit(call)
        if isinstance(tool, ToolResult):
            return tool
        if self._approval and call.approved:
            refusal = await self._spend(self._approval, call.name)
            if refusal:
                return refusal
        if self._is_dry_run:
            return ToolResult()
        if not self._hooks.wrappers:
            return await self._run_handler(tool, call)
        validated = to_json(call.arguments)
        try:
            return await self._run_handler(tool, call)
        finally:
            _restore_arguments(call, validated)  # a wrapper's retry needs the original arguments

    def _set_approved(self, is_approved: bool) -> None:
        """Correct `approved` for the wrappers that hold the call, and for `tool_called`."""
        for call in self._copies:
            object.__setattr__(call, "approved", is_approved)

    async def _spend(self, approval: Approval, name: str) -> ToolResult | None:
        """Spend the approval. Return a refusal if that fails, and otherwise None."""
        try:
            if await approval.spend():
                return None
            refusal = used_already(name)
        except _FAILURES as error:
            text = f"The call to {name!r} did not run, as its approval could not be recorded"
            refusal = self._failure("denied", text, error)
        self._set_approved(False)
        return refusal

    async def _admit(self, call: ToolCall) -> Tool | ToolResult:
        """Return the tool if lookup, validation and the guards allow it, or the refusal."""
        tool = self._look_up(call)
        if isinstance(tool, ToolResult):
            return self._lookup.with_suggestions(call.name, tool)
        invalid = self._malformed or await self._validate(tool, call)
        refusal = invalid or await self._ask_guards(call)
        if refusal:
            return refusal
        # A guard can take minutes, and the agent may lose the tool meanwhile.
        rechecked = self._look_up(call)
        return rechecked if isinstance(rechecked, ToolResult) else tool

    async def _validate(self, tool: Tool, call: ToolCall) -> ToolResult | None:
        # The framework validates an external tool's arguments, but guards need the types checked
        # first. Otherwise a guard could allow the string "yes", which the framework reads as True.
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
        """Return the first denial, or one approval request that combines every `Ask`, or None."""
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
        self._set_approved(False)
        key = self._runtime._approval_keys.issue()
        self._runtime.signals.approval_needed.notify(self._runtime, call=call)
        return needs_approval(request_for(call, questions, key), pause)

    async def _run_handler(self, tool: Tool, call: ToolCall) -> ToolResult:
        try:
            result = await run_handler(tool, call, self._handler if tool.external else None)
        except Pause as pause:
            waiting = ", ".join(repr(each.name) for each in pause.pending)
            text = f"The call to {tool.name!r} is unfinished, as {waiting} needs approval."
            self._paused = ToolResult(error_code="denied", text=text, exception=pause)
            return self._paused
        except _FAILURES as error:
            result = self._failure("failed", f"Tool {tool.name!r} failed", error)
        if self._approval and isinstance(result.exception, self._hooks.pauses):
            self._approval.renew()
        # A handler may return a nested call's result. That call's request or pause is not the
        # handler's, so answering it must not run the handler again.
        if isinstance(result.exception, Pause):
            return result.model_copy(update={"exception": None})
        return result.model_copy(update={"pending": None}) if result.pending else result

    def _failure(self, code: ErrorCode, what: str, error: BaseException) -> ToolResult:
        """Turn an exception from user code into a result. Re-raise the caller's cancellation."""
        is_for_model = isinstance(error, ToolError)
        cause = str(error)[:MAX_CAUSE_CHARS] if is_for_model else type(error).__name__
        if isinstance(error, asyncio.CancelledError):
            task = asyncio.current_task()
            if task and task.cancelling():
                raise error
            cause = "its own work was cancelled."
        if not isinstance(error, self._hooks.pauses):
            level = logging.INFO if is_for_model and not error.__cause__ else logging.WARNING
            logger.log(level, "%s", what, exc_info=error)
        return ToolResult(error_code=code, text=f"{what}: {cause}", exception=error)


async def _off_loop_if_slow(tool: Tool, arguments: Any, check: Callable[[], T]) -> T:
    """Run `check`, on a thread if it could block the event loop for long."""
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
    """Validate a result that a wrapper created or copied. `originals` came from `proceed`.

    A wrapper that redacts with `model_copy(update={"text": ...})` leaves the old text in `content`,
    so the text in `content` is replaced too.
    """
    fields = {name: getattr(result, name) for name in ToolResult.model_fields}
    if any(result.content == old.content and result.text != old.text for old in originals):
        images = [part for part in result.content if part.type == "image"]
        fields["content"] = (TextContent(text=result.text), *images)
    rebuilt = ToolResult(**fields)
    # If the copy is unchanged, return the original, which may be a subclass with more fields.
    unchanged = (old for old in originals if vars(rebuilt).items() <= vars(old).items())
    return next(unchanged, rebuilt)


def _restore_arguments(call: ToolCall, validated: bytes) -> bool:
    """Reset the call's arguments to `validated`, and return whether they had been changed."""
    with suppress(ValueError):  # they may no longer be JSON
        if to_json(call.arguments) == validated:
            return False
    call.arguments.clear()
    call.arguments.update(from_json(validated))
    return True
