"""The calls of one run, and the approvals that they wait for.

The framework makes every call. For one of the runtime's tools it comes to `run`. For one of its own
it comes to `run` from a hook around the call, or, where it has only hooks before and after, to
`check` and `report`. A pause ends the run, so what was asked is stored in the run's record: the
framework's yes is a bare True, and holds only for that.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import to_jsonable_python

from palette import Pending, ToolCall, ToolError, ToolResult, ToolRuntime
from palette.hosts import TOOL_CALL

if TYPE_CHECKING:
    from palette.hosts.run import Run


class Native(NamedTuple):
    """What one of the framework's own tools returned. Hand `value` back as it is."""

    value: Any


@dataclass
class _OwnCall:
    id: str
    name: str
    run: Callable[[dict[str, Any]], Awaitable[ToolResult]]


_own_call: ContextVar[_OwnCall | None] = ContextVar("own_call", default=None)


async def run_own_tool(call: ToolCall) -> ToolResult:
    """The handler of every tool that belongs to a framework."""
    own = _own_call.get()
    if own is None or (own.id, own.name) != (call.id, call.name):
        raise ToolError("it belongs to an agent framework, so only that can call it.")
    return await own.run(call.arguments)


class Calls:
    """A run's calls. `Run` makes it.

    Attributes:
        asked: What waits for approval, by the id of its call.
    """

    def __init__(
        self,
        run: "Run",
        runtime: ToolRuntime,
        pauses: tuple[type[Exception], ...],
        record: Mapping[str, Any],
    ) -> None:
        self._run, self._runtime, self._pauses = run, runtime, pauses
        self.asked = {each["id"]: Pending(**each) for each in record.get("asked", ())}
        self._granted = set(record.get("granted", ()))
        self._refused: set[str] = set()
        self._was_unbound = bool(record) and record.get("version", 1) < 3
        """Whether a release that did not store what it had asked may have paused this run."""

    def approve(self, id: str, shown: Pending | None = None) -> bool:
        """Take the framework's yes to a call.

        Args:
            id: The call's id.
            shown: What was asked, if the framework has stored that. By default, `asked[id]`.

        Returns:
            Whether the yes answers a question of ours. It then answers none of the framework's.
        """
        if shown:
            self.asked[id] = shown
        is_ours = id in self.asked and id not in self._granted
        if is_ours or self._was_unbound:
            self._granted.add(id)
        return is_ours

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
            the model, or one that is `pending`.

        Raises:
            Exception: What `own_tool` raised, or the framework's own pause from a guard.
        """
        if name == TOOL_CALL and not self._is_unbound_yes(id):
            return await self._explain(arguments, id)
        tool = self._runtime.get(name, self._run.agent)
        ran: list[tuple[Native | Exception, ToolResult]] = []

        async def run_it(given: dict[str, Any]) -> ToolResult:
            if own_tool is None or tool is None:
                raise ToolError("it did not run. Call it again.")
            try:
                native = await own_tool(arguments if given == tool.read(arguments) else given)
            except Exception as error:
                text = f"Tool {name!r} failed: {type(error).__name__}"
                ran.append((error, ToolResult(error_code="failed", text=text, exception=error)))
            else:
                ran.append((Native(native), _as_result(value_of(native))))
            return ran[-1][1]

        token = _own_call.set(_OwnCall(id, name, run_it))
        try:
            result = await self._run.session.call(name, arguments, id, self._yes(id))
        finally:
            _own_call.reset(token)
        if isinstance(result.exception, self._pauses):
            if result.pending:  # a guard has paused in the framework's own way
                self._note(id, result)
            raise result.exception
        self._note(id, result)
        for outcome, its_result in ran:
            if result == its_result:
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        return result

    async def pending(self, name: str, arguments: Any, id: str) -> Pending | None:
        """Ask the guards early, for a framework that must know of a pause before a call starts."""
        agent = self._run.agent
        if name == TOOL_CALL or not (agent.alive and self._runtime.is_guarded(agent)):
            return None
        if pending := await self._run.session.pending(name, arguments, id):
            self._note(id, ToolResult(error_code="denied", pending=pending))
        return pending

    async def check(self, name: str, arguments: Any, id: str) -> ToolResult | None:
        """Return the refusal of a call that the framework is about to run itself, or None."""
        agent, yes = self._run.agent, self._yes(id)
        refusal = await self._runtime.check(name, arguments, agent, id=id, approved=yes)
        if refusal:
            self._note(id, refusal)
            self._announce(name, arguments, id, refusal)
            self._refused.add(id)
        return refusal

    def report(self, name: str, arguments: Any, id: str, value: Any) -> None:
        """Tell the runtime's receivers that the framework has run one of its own tools."""
        if id not in self._refused:  # `check` has told them
            self._note(id, result := _as_result(value))
            self._announce(name, arguments, id, result)

    def end_turn(self) -> None:
        """Forget the turn's approvals: the model is asked again, and may use a call's id anew."""
        self.asked, self._granted, self._refused = {}, set(), set()
        self._was_unbound = False

    def dump(self) -> dict[str, Any]:
        """Return what the run's record must hold of the approvals."""
        asked = [each.model_dump() for each in self.asked.values()]
        granted = sorted(self._granted & self.asked.keys())
        return {"asked": asked, "granted": granted} if asked else {}

    def _yes(self, id: str) -> bool | Pending:
        if id not in self._granted or id not in self.asked:
            return self._is_unbound_yes(id)
        shown = self.asked[id]
        scopes = shown.scopes and [*map(self._run.successor_of, shown.scopes)]
        return shown.model_copy(update={"scopes": scopes})

    def _is_unbound_yes(self, id: str) -> bool:
        return id in self._granted and id not in self.asked

    def _note(self, id: str, result: ToolResult) -> None:
        # Asked again before an answer, the first stays: that is the one whose yes may be spent.
        is_repeat = id not in self._granted and result.pending == self.asked.get(id)
        self._granted.discard(id)
        if result.pending is None:
            self.asked.pop(id, None)
        elif not is_repeat:
            self.asked[id] = result.pending

    async def _explain(self, refused: Any, id: str) -> ToolResult:
        """Word the refusal of a call that `Boundary.real_call` has kept from the framework."""
        name, arguments = str(refused.get("name")), refused.get("arguments")
        if "why" in refused:
            return ToolResult.error("invalid_arguments", str(refused["why"]))
        refusal = await self._runtime.check(name, arguments, self._run.agent, id=id)
        if refusal is None or refusal.pending:  # a search beside it has just loaded the tool
            refusal = ToolResult.error("failed", f"{name!r} did not run. Call it again.")
        self._announce(name, arguments, id, refusal)
        return refusal

    def _announce(self, name: str, arguments: Any, id: str, result: ToolResult) -> None:
        given = arguments if isinstance(arguments, dict) else {}
        call = ToolCall(name, given, self._run.agent, self._runtime.current_call, id=id)
        self._runtime.signals.tool_called.notify(self._runtime, call=call, result=result)


def _as_result(value: Any) -> ToolResult:
    """What wrappers and receivers see of a framework's result. That must never fail the call."""
    if isinstance(value, ToolResult):
        return value
    try:
        return ToolResult(value=to_jsonable_python(value, fallback=str, bytes_mode="base64"))
    except ValueError:
        return ToolResult(text=str(value))
