"""Takes the calls of one run from the framework into the runtime.

The framework makes every call. A call of one of the runtime's tools comes to `run`. A call of one
of its own comes to `run` from a hook around the call or, where the framework has only hooks before
and after, to `check` and `report`.

A pause for approval ends the run. The framework then answers with a bare True, so the run's record
stores what was shown, and the approval holds only for that.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from palette import Pending, ToolCall, ToolResult, ToolRuntime
from palette.hosts.values import json_view, with_changes
from palette.hosts.words import decoded
from palette.runtime import sealed
from palette.session import TOOL_CALL, Call, Ledger

if TYPE_CHECKING:
    from palette.hosts.run import Run


class Native(NamedTuple):
    """What one of the framework's own tools returned. Hand `value` back as it is."""

    value: Any


class _NativeResult(ToolResult):
    """What wrappers see of an own tool's outcome. One that changes it makes a plain result."""

    outcome: Any = Field(exclude=True, repr=False)
    """A `Native`, or the exception that the tool raised."""


class Calls:
    """A run's calls. `Run` makes it."""

    def __init__(
        self,
        run: "Run",
        runtime: ToolRuntime,
        pauses: tuple[type[Exception], ...],
        record: Mapping[str, Any],
    ) -> None:
        self._run, self._runtime, self._pauses = run, runtime, pauses
        self._ledger = Ledger(
            asked={each["id"]: each for each in record.get("asked", ())},
            granted=record.get("granted", []),
            started=record.get("started", []),
        )
        self._refused: set[str] = set()

    @property
    def asked(self) -> dict[str, Pending]:
        """The request of each call that waits for approval, by id. One from a record is sealed."""
        return self._ledger.asked

    def approve(self, id: str, shown: Pending | None = None) -> bool:
        """Take the framework's approval of a call.

        Args:
            id: The call's id.
            shown: What was asked, if the framework has stored that. By default, `asked[id]`.

        Returns:
            True if a guard of the runtime asked for this approval. The adapter must then not count
            it as the answer to a question that the tool itself asks.
        """
        return self._ledger.grant(id, shown)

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
            arguments: As the framework has them.
            id: The call's id.
            own_tool: For one of the framework's own tools: runs it. It gets these very
                `arguments`, unless a wrapper has changed them.
            value_of: Gives the JSON value in what `own_tool` returns, or an error result.

        Returns:
            `Native` if `own_tool` ran and no wrapper changed its result. Otherwise a result for
            the model, or one that is `pending`. A long one is whole: `Boundary.result_as_sent`
            cuts it, after the framework's hooks have seen it.

        Raises:
            Exception: What `own_tool` raised, or the framework's own pause from a guard.
        """
        if name == TOOL_CALL:
            return await self._explain(arguments, id)
        session = self._run.session
        self._run.boundary.admit(name)
        call = session.resolve_call(Call(id, name, json_view(arguments)))
        tool = session.tool_of(call)
        is_guarded = tool is not None and self._runtime.is_guarded(session.agent)

        async def handler(admitted: ToolCall) -> ToolResult:
            assert own_tool and tool
            # The runtime reads "5" as 5. The tool gets that reading only if a guard has judged it.
            unchanged = call.arguments if is_guarded else tool.read(call.arguments)
            is_unchanged = admitted.arguments == unchanged
            given = (
                arguments if is_unchanged else with_changes(decoded(arguments), admitted.arguments)
            )
            try:
                native = await own_tool(given)
            except Exception as error:
                text = f"Tool {name!r} failed: {type(error).__name__}"
                return _NativeResult(error_code="failed", text=text, exception=error, outcome=error)
            return _NativeResult(**dict(_as_result(value_of(native))), outcome=Native(native))

        execute = partial(
            session.run, call, handler=handler if own_tool and tool else None, whole=True
        )
        result = await self._ledger.start(id, execute)
        if isinstance(result.exception, self._pauses) and not result.pending:
            self._ledger.suspend(id)  # the tool has paused, and will be called again
        else:
            self._ledger.settle(id, result)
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
        self._run.boundary.admit(name)
        if pending := await self._run.session.pending(name, json_view(arguments), id):
            self._ledger.ask(id, pending)
        return pending

    async def check(self, name: str, arguments: Any, id: str) -> ToolResult | None:
        """Return the refusal of a call that the framework is about to run itself, or None."""
        self._run.boundary.admit(name)
        agent, arguments = self._run.session.agent, json_view(arguments)

        async def check(approved: Pending | bool) -> ToolResult:
            refusal = await self._runtime.check(name, arguments, agent, id=id, approved=approved)
            return refusal or ToolResult()

        result = await self._ledger.start(id, check)
        if not result.is_error:
            return None
        self._ledger.settle(id, result)
        self._announce(name, arguments, id, result)
        self._refused.add(id)
        return result

    def report(self, name: str, arguments: Any, id: str, value: Any) -> None:
        """Tell the runtime's receivers that the framework has run one of its own tools."""
        if id not in self._refused:  # `check` has told them
            self._ledger.close(id)
            self._announce(name, arguments, id, _as_result(value))

    def end_turn(self) -> None:
        """Forget the turn's approvals: the model is asked again, and may use a call's id anew."""
        self._ledger, self._refused = Ledger(), set()

    def dump(self) -> dict[str, Any]:
        """Return what the run's record must hold of the approvals."""
        # A host that redacts a call's arguments in its history must find no copy of them here.
        asked = [sealed(each).model_dump(exclude_defaults=True) for each in self.asked.values()]
        stored = self._ledger.model_dump(exclude_defaults=True, exclude={"asked"})
        return {"asked": asked, **stored} if asked else {}

    async def _explain(self, refused: Any, id: str) -> ToolResult:
        """Word the refusal of a call that `Boundary.real_call` has kept from the framework."""
        name, arguments = str(refused.get("name")), dict[str, Any]()
        if "why" in refused:
            return ToolResult.error("invalid_arguments", str(refused["why"]))
        agent = self._run.session.agent
        refusal = None
        if self._runtime.get(name, agent) is None:
            refusal = await self._runtime.check(name, arguments, agent, id=id)
        # The tool may be callable after all, as when a search beside this call has just loaded it.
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
