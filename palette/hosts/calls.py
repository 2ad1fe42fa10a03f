"""Passes the calls of one run from the framework to the runtime.

The framework makes every call, and the adapter forwards it in one of three ways:

- A runtime tool's call goes to `Calls.run`.
- A framework tool's call goes to `Calls.run` too, if the framework has a hook around the call.
- If the framework has only hooks before and after the call, it runs the tool itself. The first hook
  calls `Calls.check` to ask the guards, and the second calls `Calls.report`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from palette import Pending, ToolCall, ToolResult, ToolRuntime
from palette.hosts.values import json_view, with_changes
from palette.hosts.history import decoded
from palette.manager import TOOL_SEARCH
from palette.runtime import Attempt, Resumed
from palette.session import TOOL_CALL, Call

if TYPE_CHECKING:
    from palette.hosts.run import Run


class Native(NamedTuple):
    """A framework tool's return value. Hand `value` back to the framework unchanged."""

    value: Any


class _NativeResult(ToolResult):
    """A framework tool's outcome, as wrappers see it. A wrapper's edit yields a plain result."""

    outcome: Any = Field(exclude=True, repr=False)
    """A `Native`, or the exception that the tool raised."""


class Calls:
    """Executes a run's calls. `Run` creates it."""

    def __init__(
        self, run: "Run", runtime: ToolRuntime, pauses: tuple[type[Exception], ...]
    ) -> None:
        self._run, self._runtime, self._pauses = run, runtime, pauses
        self._refused: set[str] = set()

    def approve(self, id: str) -> bool:
        """Record that the framework's user has approved a call.

        Returns:
            True if the runtime asked for this approval. The adapter must then not count it as the
            answer to a question that the tool itself asks.

        Raises:
            ValueError: Another runtime asked for it, and there is no `spend_approval`.
        """
        return self._run.approvals.answer(id, True)

    async def run(
        self,
        name: str,
        arguments: Any,
        id: str,
        own_tool: Callable[[Any], Awaitable[Any]] | None = None,
        value_of: Callable[[Any], Any] = lambda native: native,
    ) -> ToolResult | Native:
        """Run a call through the runtime's wrappers and guards.

        Args:
            name: The tool's real name.
            arguments: The arguments, in the form that the framework has them.
            id: The call's id.
            own_tool: For a framework tool, the function that runs it. It gets the same `arguments`
                object, unless a wrapper has changed the arguments.
            value_of: Converts what `own_tool` returns to a JSON value or an error result, for
                wrappers and receivers.

        Returns:
            `Native` if `own_tool` ran and no wrapper changed its result. Otherwise a result for the
            model, or a `pending` result. A long result is not cut here, so that the framework's
            hooks see all of it. `Boundary.result_as_sent` cuts a runtime tool's result later. If a
            framework tool has unlocked tools in a fixed list, its text comes back as a result, with
            their definitions appended.

        Raises:
            Exception: Whatever `own_tool` raised, or a pause exception that a guard raised.
        """
        if name == TOOL_CALL:  # `Boundary.real_call` has unwrapped valid calls, so it is a refusal
            return await self._explain_refusal(arguments, id)
        session = self._run.session
        await self._admit(name)
        id = self._run.approvals.original_id(id)
        call = session.resolve_call(Call(id, name, json_view(arguments)))
        tool = session.tool_of(call)
        is_guarded = tool is not None and self._runtime.is_guarded(session.agent)

        async def handler(admitted: ToolCall) -> ToolResult:
            assert own_tool and tool
            # The runtime coerces "5" to 5. If guards checked the coerced arguments, the tool must
            # get those. Without guards, coercion alone does not count as a change.
            unchanged = call.arguments if is_guarded else tool.read(call.arguments)
            if admitted.arguments == unchanged:
                given = arguments
            else:
                given = with_changes(decoded(arguments), admitted.arguments)
            try:
                native = await own_tool(given)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                # The tool raised it itself, and the framework has its own rule for that.
                text = f"Tool {name!r} was cancelled."
                return _NativeResult(error_code="failed", text=text, outcome=error)
            except Exception as error:
                text = f"Tool {name!r} failed: {type(error).__name__}"
                return _NativeResult(error_code="failed", text=text, exception=error, outcome=error)
            return _NativeResult(**dict(_as_result(value_of(native))), outcome=Native(native))

        async def execute(approved: Pending | bool, resumed: Resumed | None) -> ToolResult:
            run_own_tool = handler if own_tool and tool else None
            # Before its first request, a run does not know what the framework filters out.
            has_news = self._run.boundary.has_declared
            return await session.run(
                call, approved, handler=run_own_tool, whole=True, resumed=resumed, has_news=has_news
            )

        # Other calls store the record while this one runs, and the framework may yet pause this
        # one. So it counts as interrupted only once it is really cancelled.
        attempt = Attempt(id, call.name, call.arguments, execute, is_repeatable=True)
        try:
            result = await self._run.approvals.run(attempt)
        except asyncio.CancelledError:
            if tool and not tool.is_read_only:
                self._run.approvals.interrupt(id)
            raise
        if isinstance(result.exception, self._pauses):
            raise result.exception
        if not isinstance(result, _NativeResult):
            return result
        if isinstance(result.outcome, Native):
            return result.outcome
        raise result.outcome

    async def pending(self, name: str, arguments: Any, id: str) -> Pending | None:
        """Ask the guards early, for a framework that must know of a pause before a call starts."""
        agent = self._run.agent
        if name == TOOL_CALL or not (agent.alive and self._runtime.is_guarded(agent)):
            return None
        await self._admit(name)
        session = self._run.session
        call = session.resolve_call(Call(id, name, json_view(arguments)))
        pending = await session.ask_guards(call)
        return pending and self._run.approvals.ask(id, pending)

    async def check(self, name: str, arguments: Any, id: str) -> ToolResult | None:
        """Ask the guards about a call that the framework runs itself. Return a refusal or None."""
        await self._admit(name)
        agent, arguments = self._run.session.agent, json_view(arguments)

        async def check(approved: Pending | bool, _: object) -> ToolResult:
            refusal = await self._runtime.check(name, arguments, agent, id=id, approved=approved)
            return refusal or ToolResult()

        result = await self._run.approvals.run(Attempt(id, name, arguments, check, True))
        if not result.is_error:
            return None
        self._announce(name, arguments, id, result)
        self._refused.add(id)
        return result

    def report(self, name: str, arguments: Any, id: str, value: Any) -> None:
        """Tell the receivers of `tool_called` that the framework has run a framework tool."""
        if id not in self._refused:  # `check` has already announced a refused call
            self._run.approvals.close(id)
            self._announce(name, arguments, id, _as_result(value))

    def end_turn(self, is_first_request: bool) -> None:
        """Forget the turn's calls, because the model's next reply may reuse a call id."""
        self._refused = set()
        self._run.approvals.end_turn(is_first_request)

    async def _admit(self, name: str) -> None:
        """Unlock a call's tool, unless the search beside the call is one that a guard refuses."""
        agent, search = self._run.agent, self._run.boundary.search_for(name)
        is_ahead_of_search = search is not None and self._runtime.get(name, agent) is None
        if not (is_ahead_of_search and await self._runtime.check(TOOL_SEARCH, search, agent)):
            self._run.boundary.admit(name)

    async def _explain_refusal(self, refused: Any, id: str) -> ToolResult:
        """Return the error for a call that `Boundary.real_call` has replaced with a refusal."""
        name, arguments = str(refused.get("name")), dict[str, Any]()
        if "why" in refused:
            return ToolResult.error("invalid_arguments", str(refused["why"]))
        agent = self._run.session.agent
        refusal = None
        if self._runtime.get(name, agent) is None:
            refusal = await self._runtime.check(name, arguments, agent, id=id)
        # The tool may be callable by now, if a search in the same reply has just unlocked it.
        refusal = refusal or ToolResult.error("failed", f"{name!r} did not run. Call it again.")
        self._announce(name, arguments, id, refusal)
        return refusal

    def _announce(self, name: str, arguments: Any, id: str, result: ToolResult) -> None:
        given = json_view(arguments) if isinstance(arguments, dict) else {}
        call = ToolCall(name, given, self._run.agent, self._runtime.current_call, id=id)
        self._runtime.signals.tool_called.notify(self._runtime, call=call, result=result)


def _as_result(value: Any) -> ToolResult:
    """Return what wrappers and receivers see of a framework's result. This must never fail."""
    if isinstance(value, ToolResult):
        return value
    try:
        return ToolResult(value=json_view(value))
    except (ValueError, RecursionError):
        return ToolResult(text=str(value))
