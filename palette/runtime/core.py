"""The runtime: one answer to what an agent sees, for listing, lookup and execution alike."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, overload

from pydantic_core import from_json, to_json

from palette.runtime.agents import Agent, Agents
from palette.runtime.call import Guard, OnProgress, ToolCall
from palette.runtime.execution import ask_guards, current_call, run_handler
from palette.runtime.handle import Handle
from palette.runtime.patterns import Patterns
from palette.runtime.registry import Registry
from palette.runtime.restrictions import Access, Binding, NameFilter, Restriction
from palette.runtime.result import ToolResult
from palette.runtime.signals import Batch, RuntimeSignals
from palette.runtime.threads import run_blocking
from palette.runtime.tool import MAX_NAME_CHARS, Tool, ToolSchema
from palette.runtime.validation import check_arguments, invalid_arguments

logger = logging.getLogger("palette")

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class ToolRuntime:
    """Owns the global tools and the agents.

    Wherever a method takes an agent, it takes its id too. No agent means the host itself, which
    is unrestricted; a disposed agent has no tools.
    """

    def __init__(self) -> None:
        self._registry = Registry(lambda **names: self.signals.tools_changed.notify(self, **names))
        self._lock = Batch(self._registry.before, self._registry.announce)
        self._guards: dict[object, Guard] = {}
        self._request_filters: dict[object, Callable[[Agent | None, str], bool]] = {}
        self.signals: RuntimeSignals = RuntimeSignals(self._lock)
        self.agents = Agents(self)

    def batch(self) -> AbstractContextManager[None]:
        """Make several changes one: other threads wait, and `tools_changed` is sent at the end.

        This is the runtime's lock, so do not await or call tools inside. It is no transaction:
        an exception leaves the changes made before it.
        """
        return self._lock

    # Attachments

    def register(self, tool: Tool, agent: Agent | str | None = None) -> Handle:
        """Add a global tool, or one that only `agent` sees and no restriction touches."""
        if not isinstance(tool, Tool):
            raise TypeError(f"Expected a Tool, not {tool!r}. For a function, use runtime.tool.")
        with self._lock:
            tools = self._registry.tools if agent is None else self.agents.require(agent)._tools
            if tool.name in tools:
                raise ValueError(
                    f"A tool named {tool.name!r} is already registered. "
                    "Dispose its handle first, or pick another name."
                )
            if agent is not None:
                return self._attach(tools, tool, key=tool.name)
            self._registry.add(tool)
            return Handle(partial(self._registry.remove, tool.name), self._lock)

    @overload
    def tool(self, function: Function, /, **fields: Any) -> Function: ...
    @overload
    def tool(self, /, **fields: Any) -> Callable[[Function], Function]: ...
    def tool(self, function: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
        """Decorator that registers a typed function for good. `fields` are those of `Tool`."""
        if function is None:
            return partial(self.tool, **fields)
        self.register(Tool.from_function(function, **fields))
        return function

    def restrict(
        self,
        agent: Agent | str,
        allow: Iterable[str] | Restriction | None = None,
        deny: Iterable[str] | None = None,
    ) -> Handle:
        """Narrow the global tools of `agent` and its descendants. Restrictions intersect.

        `allow` and `deny` hold names or `*` patterns, and deny wins. A plugin passes its own
        `Restriction` as `allow`.
        """
        if allow is None and deny is None:
            raise ValueError("restrict() needs allow or deny. To allow nothing, pass allow=[].")
        if not isinstance(allow, Restriction):
            allow = NameFilter(None if allow is None else Patterns(allow), Patterns(deny or ()))
        elif deny is not None:
            raise ValueError("A Restriction takes no deny list. Call restrict() again for that.")
        with self._lock:
            return self._attach(self.agents.require(agent)._restrictions, allow)

    def guard(self, fn: Guard, agent: Agent | str | None = None) -> Handle:
        """Ask `fn(call)` before each call, or each of `agent` and its descendants.

        It returns a reason to deny, or None. A guard that raises denies. A sync guard runs on
        the caller's event loop, so one that waits, as for approval, should be async.
        """
        with self._lock:
            guards = self._guards if agent is None else self.agents.require(agent)._guards
            return self._attach(guards, fn)

    def filter_requests(self, keep: Callable[[Agent | None, str], bool]) -> Handle:
        """Leave a tool out of `schemas`, and nothing else, unless `keep(agent, name)`."""
        with self._lock:
            return self._attach(self._request_filters, keep)

    def _attach(self, attached: dict[Any, T], item: T, key: object = None) -> Handle:
        key = key or object()
        attached[key] = item
        return Handle(partial(attached.pop, key, None), self._lock)

    # What an agent sees

    def tools(self, agent: Agent | str | None = None) -> list[Tool]:
        """The tools that `agent` sees, in request order."""
        with self._lock:
            registered = self._registry.tools
            if agent is None:
                return [registered[name] for name in sorted(registered)]
            if isinstance(agent, Agent) and not agent.alive:
                return []
            agent = self.agents.require(agent)
            places = self._declared(agent) | dict.fromkeys(
                [*self._registry.exempt, *agent._tools], 0
            )
            order = sorted(places, key=lambda name: (places[name], name))
            return [agent._tools.get(name) or registered[name] for name in order]

    def schemas(self, agent: Agent | str | None = None) -> list[ToolSchema]:
        """What the next request of `agent` declares."""
        with self._lock:
            tools = self.tools(agent)
            asker = self.agents.require(agent) if isinstance(agent, str) else agent
            for keep in self._request_filters.values():
                tools = [tool for tool in tools if keep(asker, tool.name)]
        return [tool.declaration() for tool in tools]

    def instructions(self, agent: Agent | str) -> str:
        """What the tools that `agent` sees have to say in its system prompt."""
        agent = self.agents.require(agent)
        texts = [tool.instructions(agent) for tool in self.tools(agent) if tool.instructions]
        return "\n\n".join(filter(None, texts))

    def get(self, name: str, agent: Agent | str | None = None) -> Tool | None:
        """The tool, if `agent` can call it."""
        with self._lock:
            tool = self._registry.tools.get(name)
            if agent is None:
                return tool
            caller = self.agents._find(agent)
            if caller is None:
                return None
            if name in caller._tools:
                return caller._tools[name]
            if tool is None or tool.exempt:
                return tool
            return None if self.restrictions(caller, withholding=name) else tool

    def restrictions(self, agent: Agent | str, withholding: str | None = None) -> list[Binding]:
        """The restrictions on `agent` and its ancestors, nearest first.

        With `withholding`, only those that keep the agent from calling a global of that name.
        """
        with self._lock:
            agent = self.agents.require(agent)
            bindings = [
                Binding(owner, restriction, owner is not agent)
                for owner in agent.lineage()
                for restriction in owner._restrictions.values()
            ]
            if withholding is None:
                return bindings
            return [b for b in bindings if b.access(withholding) < Access.CALLABLE]

    def unannounced(self) -> list[str]:
        """Names whose change has yet to reach every `tools_changed` receiver.

        A plugin that caches the catalogue needs them to answer rightly inside a batch.
        """
        with self._lock:
            return [*self._registry.announcing, *self._registry.before]

    def _declared(self, agent: Agent) -> dict[str, int]:
        """The global tools that every restriction declares, each with its place in a request."""
        registered, bindings = self._registry.tools, self.restrictions(agent)
        offered = [restriction.listing() for restriction in agent._restrictions.values()]
        listings = [listing for listing in offered if listing is not None]
        # Any listing holds all that can be declared, so the shortest spares a scan of the rest.
        candidates = min(listings, key=len, default=registered)
        return {
            name: max((listing.get(name, 0) for listing in listings), default=0)
            for name in candidates
            if name in registered and all(b.access(name) is Access.DECLARED for b in bindings)
        }

    # Calls

    @property
    def current_call(self) -> ToolCall | None:
        """The call whose handler is running in this task or thread."""
        return current_call.get()

    async def execute(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        agent: Agent | str | None = None,
        *,
        on_progress: OnProgress | None = None,
    ) -> ToolResult:
        """Look up, validate, ask the guards, and run within the deadline. Only cancellation raises.

        `on_progress(done, total, message)` is called on the handler's thread.
        """
        if self._lock.held_here:
            return _under_lock(name)
        with self._lock:
            caller = None if agent is None else self.agents._find(agent)
            found = self._look_up(name, agent)
        try:
            copied = _json_object(arguments)
        except ValueError as error:
            copied = {}
            if isinstance(found, Tool):
                found = invalid_arguments(name, [((), str(error))])
        call = ToolCall(name, copied, caller, current_call.get(), on_progress)
        result = await self._run(found, call) if isinstance(found, Tool) else found
        self.signals.tool_called.notify(self, call=call, result=result)
        return result

    def execute_sync(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        agent: Agent | str | None = None,
        *,
        on_progress: OnProgress | None = None,
    ) -> ToolResult:
        """`execute` for sync code, sync handlers included."""
        if self._lock.held_here:
            return _under_lock(name)
        return run_blocking(self.execute(name, arguments, agent, on_progress=on_progress))

    def _look_up(self, name: str, agent: Agent | str | None) -> Tool | ToolResult:
        if not isinstance(name, str):
            return _unknown(repr(name))
        try:
            with self._lock:
                return self.get(name, agent) or self._refusal(name, agent)
        except Exception as error:
            logger.exception("A restriction failed on %r", name)
            return ToolResult.error("denied", f"A restriction failed with {error!r}.")

    def _refusal(self, name: str, agent: Agent | str | None) -> ToolResult:
        """Words why `get` gave nothing."""
        if agent is not None and self.agents._find(agent) is None:
            text = f"{agent!r} is not a living agent, so it has no tools."
            return ToolResult.error("unknown_tool", text)
        if agent is not None and name in self._registry.tools:
            hints = [b.restriction.refusal(name) for b in self.restrictions(agent, name)]
            # A hint would give away a tool that another restriction wants to keep secret.
            if hints and all(hints):
                return ToolResult.error("not_unlocked", str(hints[0]))
        return _unknown(name)

    async def _run(self, tool: Tool, call: ToolCall) -> ToolResult:
        if invalid := check_arguments(tool.name, tool.parameters, call.arguments):
            return invalid
        with self._lock:
            line = reversed(list(call.agent.lineage())) if call.agent else ()
            guards = [*self._guards.values(), *(g for one in line for g in one._guards.values())]
        if guards:
            if denial := await ask_guards(guards, call):
                return denial
            # An approval can take minutes, in which the agent may have lost the tool.
            if isinstance(lost := self._look_up(call.name, call.agent), ToolResult):
                return lost
        return await run_handler(tool, call)


def _json_object(arguments: object) -> dict[str, Any]:
    """A copy, so that a handler cannot change the conversation that the arguments came from."""
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping):
        raise ValueError(f"they must be a JSON object (a dict), not a {type(arguments).__name__}")
    copied: dict[str, Any] = from_json(to_json(dict(arguments)), allow_inf_nan=False)
    return copied


def _unknown(name: str) -> ToolResult:
    text = f"Unknown tool {name[:MAX_NAME_CHARS]!r}: no tool of that name is available."
    return ToolResult.error("unknown_tool", text)


def _under_lock(name: str) -> ToolResult:
    text = (
        f"Cannot call {name!r} inside runtime.batch() or a receiver under it. Call it afterwards."
    )
    return ToolResult.error("failed", text)
