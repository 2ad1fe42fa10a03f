"""The runtime, which owns the tools and the agents."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, TypeVar, overload

from palette.runtime.agents import Agent, Agents
from palette.runtime.approvals import Approvals, SpendApproval
from palette.runtime.call import Guard, Handler, OnProgress, ToolCall, Wrapper
from palette.runtime.execution import Execution
from palette.runtime.functions import public_methods
from palette.runtime.handle import Handle
from palette.runtime.handlers import current_call
from palette.runtime.hooks import Chain, Hooks, chain
from palette.runtime.lock import RuntimeLock
from palette.runtime.resolve import RequestFilter, Resolution, Resolver
from palette.runtime.restrictions import Access, Binding, Restriction, Role, restriction_of
from palette.runtime.result import Pending, ToolResult
from palette.runtime.scope import ChangeLog, Scope
from palette.runtime.signals import RuntimeSignals
from palette.runtime.threads import run_blocking
from palette.runtime.tool import Tool, ToolSchema

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class ToolRuntime:
    """Owns the tools and the agents, decides what each agent sees, and runs calls.

    Wherever a method takes an agent, it takes its id too. No agent means the host itself, which
    is unrestricted. A disposed agent has no tools.

    Args:
        spend_approval: For several processes that share conversations. It is called with an
            approval's key just before the call runs, and returns whether that is the key's first
            use: one insert into your database. It may be async. If it raises, nothing runs.

    Attributes:
        agents: The living agents.
        signals: The blinker signals that tell plugins of changes and calls.
    """

    def __init__(self, *, spend_approval: SpendApproval | None = None) -> None:
        self._global = Scope(None)
        self._changes = ChangeLog(
            self._global, lambda **names: self.signals.tools_changed.notify(self, **names)
        )
        self._lock = RuntimeLock(self._changes.before, self._changes.announce)
        self._keys = count()
        self._hooks = Hooks()
        self._approvals = Approvals(spend_approval)
        self._filters: dict[int, RequestFilter] = {}
        self.signals: RuntimeSignals = RuntimeSignals(self._lock)
        self.agents = Agents(self)

    def batch(self) -> RuntimeLock:
        """Make several changes one: other threads wait, and `tools_changed` is sent at the end.

        This is the runtime's lock, so do not await or call tools inside. It is no transaction:
        an exception leaves the changes made before it.
        """
        return self._lock

    # Attachments

    def register(
        self,
        tool: Tool,
        agent: Agent | str | None = None,
        *,
        scope: Agent | str | None = None,
        inherited: bool = True,
    ) -> Handle:
        """Add a tool. Without `agent` or `scope`, it is global.

        Args:
            tool: The tool to add.
            agent: Makes it local: this agent alone has it, always, whatever its restrictions.
            scope: To this agent and its descendants it is as a global tool. Nobody else can
                learn of it. Where scopes share a name, the nearest wins.
            inherited: False keeps a scoped tool from the scope's descendants.

        Returns:
            A handle that removes the tool. A local or scoped tool also ends with its agent.

        Raises:
            ValueError: The name is taken there, or the agent is not alive.
        """
        if not isinstance(tool, Tool):
            raise TypeError(f"Expected a Tool, not {tool!r}. For a function, use runtime.tool.")
        if scope is not None and agent is not None:
            raise ValueError("Pass agent= for a local tool or scope= for a scoped one, not both.")
        if scope is None and not inherited:
            raise ValueError("inherited=False is for a scoped tool. Pass scope= too.")
        with self._lock:
            if agent is not None:
                local = self.agents.require(agent)._tools
                _check_free(tool.name, local)
                return self._attach(local, tool, key=tool.name)
            table = self._scope(scope, inherited)
            _check_free(tool.name, table.tools)
            table._add(tool)
            self._announce(table, tool.name, added=tool)
            return Handle(partial(self._unregister, table, tool), self._lock)

    @overload
    def tool(self, function: Function, /, **fields: Any) -> Function: ...
    @overload
    def tool(self, /, **fields: Any) -> Callable[[Function], Function]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        scope: Agent | str | None = None,
        **fields: Any,
    ) -> Any:
        """Register a typed function as a tool, without a handle. Use it as a decorator.

        Args:
            function: The function, which is returned unchanged.
            scope: As in `register`. Without it, the tool is global.
            fields: Fields of `Tool`, which override what is read from the function.
        """
        if function is None:
            return partial(self.tool, scope=scope, **fields)
        self.register(Tool.from_function(function, **fields), scope=scope)
        return function

    def register_methods(
        self, source: object, *, prefix: str = "", scope: Agent | str | None = None, **fields: Any
    ) -> Handle:
        """Register each public method of an object as a tool, or none if one cannot be.

        Args:
            source: The object. What it inherits from another package is left out.
            prefix: Goes before each method's name.
            scope: As in `register`.
            fields: Fields of `Tool` for all of them, such as `group`.

        Returns:
            A handle that removes the tools.

        Raises:
            ValueError: There is no such method, one has no schema, or a name is taken.
        """
        tools = [
            Tool.from_function(getattr(source, name), name=prefix + name, **fields)
            for name in public_methods(source)
        ]
        with self._lock, ExitStack() as undo:
            for tool in tools:
                undo.enter_context(self.register(tool, scope=scope))
            return Handle(undo.pop_all().close, self._lock)

    def restrict(
        self,
        agent: Agent | str,
        allow: Iterable[str] | Role | Restriction | None = None,
        deny: Iterable[str] | Role | None = None,
    ) -> Handle:
        """Narrow the global and scoped tools of an agent and its descendants.

        Args:
            agent: The agent. Its restrictions and those of its ancestors intersect.
            allow: Names or `*` patterns, a role, or a plugin's own `Restriction`. A role is a
                function that judges a `Tool`, by that alone. If it raises, the tool is forbidden.
            deny: Names or `*` patterns, with or without the `mcp__<server>__` prefix, or a role.
                It wins over `allow`.

        Returns:
            A handle that lifts the restriction.

        Raises:
            ValueError: Neither is given, or the agent is not alive.
        """
        if allow is None and deny is None:
            raise ValueError("restrict() needs allow or deny. To allow nothing, pass allow=[].")
        if not isinstance(allow, Restriction):
            allow = restriction_of(allow, deny)
        elif deny is not None:
            raise ValueError("A Restriction takes no deny list. Call restrict() again for that.")
        with self._lock:
            return self._attach(self.agents.require(agent)._restrictions, allow)

    def guard(self, fn: Guard, agent: Agent | str | None = None) -> Handle:
        """Ask `fn(call)` before each call, once its arguments are validated.

        Args:
            fn: Returns None to allow, a reason to deny, or an `Ask`. If it raises, that denies.
                A sync guard runs on the caller's event loop, so one that waits should be async.
            agent: Limits the guard to the calls of this agent and its descendants.

        Returns:
            A handle that removes the guard.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).guards, fn)

    def around(self, fn: Wrapper, agent: Agent | str | None = None) -> Handle:
        """Wrap each call, refusals included: for tracing, retries and redaction.

        Args:
            fn: An `async def fn(call, proceed)` that returns a `ToolResult`, usually that of
                `await proceed(call)`. The first one attached is outermost.
            agent: Limits the wrapper to the calls of this agent and its descendants.

        Returns:
            A handle that removes the wrapper.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).wrappers, fn)

    def is_guarded(self, agent: Agent | str) -> bool:
        """Tell whether any guard bears on the calls of a living agent."""
        with self._lock:
            return bool(self._chain(self.agents.require(agent)).guards)

    def is_wrapped(self, agent: Agent | str) -> bool:
        """Tell whether any wrapper bears on the calls of a living agent."""
        with self._lock:
            return bool(self._chain(self.agents.require(agent)).wrappers)

    def pause_on(self, exception: type[Exception], agent: Agent | str | None = None) -> Handle:
        """Name an exception by which a framework pauses a run, so that it is not a failure.

        From a guard it counts as an `Ask`. It is never logged, and is kept in `result.exception`
        for the adapter to raise again.

        Args:
            exception: The exception's class.
            agent: Limits this to the calls of this agent and its descendants.

        Returns:
            A handle that undoes this.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).pauses, exception)

    def filter_requests(
        self,
        keep: Callable[[Agent | None, str], bool],
        *,
        cache_key: Callable[[Agent | None], Hashable] | None = None,
    ) -> Handle:
        """Leave tools out of requests, even exempt and local ones. They can still be called.

        Args:
            keep: Called with an agent and a tool's name. False leaves the tool out.
            cache_key: Gives a value that is the same for agents that get the same answers. With
                it, a search need not ask about every tool in order to count them.

        Returns:
            A handle that removes the filter.
        """
        with self._lock:
            return self._attach(self._filters, RequestFilter(keep, cache_key))

    # What an agent sees

    def resolver(self, agent: Agent | str | None = None) -> Resolver:
        """Return the object that says what each name means for `agent`. It is for plugins.

        Its answers hold only inside the `batch()` in which it was made.

        Raises:
            ValueError: The agent is not alive.
        """
        with self._lock:
            filters = [*self._filters.values()]
            if agent is None:
                return Resolver(None, {}, [self._global], [], filters)
            agent = self.agents.require(agent)
            scopes = [agent._private_scope] if agent._private_scope else []
            bindings = []
            for owner in agent.lineage():
                if owner._scope:
                    scopes.append(owner._scope)
                for restriction in owner._restrictions.values():
                    bindings.append(Binding(owner, restriction, owner is not agent, agent))
            return Resolver(
                agent,
                agent.local_tools,
                [*scopes, self._global],
                bindings,
                filters,
                agent._programs,
            )

    def tools(self, agent: Agent | str | None = None) -> list[Tool]:
        """Return the tools that an agent sees, in request order, before request filters apply.

        Args:
            agent: The agent or its id. Without one, the result is every global tool.

        Raises:
            ValueError: No living agent has this id. A disposed `Agent` gives an empty list.
        """
        return [found.tool for found in self._visible(agent)]

    def requested(self, agent: Agent | str | None = None) -> list[Tool]:
        """Return those of `tools(agent)` that pass the request filters, in the same order."""
        return [found.tool for found in self._visible(agent) if found.declared]

    def schemas(self, agent: Agent | str | None = None) -> list[ToolSchema]:
        """Return the definitions for an agent's next request: a copy of each of `requested(agent)`.

        Raises:
            ValueError: No living agent has this id. A disposed `Agent` gives an empty list.
        """
        return [tool.declaration() for tool in self.requested(agent)]

    def instructions(self, agent: Agent | str) -> str:
        """Return the text that the tools of `agent` add to its system prompt, such as the catalog.

        Raises:
            ValueError: The agent is not alive.
        """
        agent = self.agents.require(agent)
        texts = [tool.instructions(agent) for tool in self.tools(agent) if tool.instructions]
        return "\n\n".join(filter(None, texts))

    def get(self, name: str, agent: Agent | str | None = None) -> Tool | None:
        """Return the tool of this name if `agent` can call it, and otherwise None."""
        with self._lock:
            if agent is not None and self.agents._find(agent) is None:
                return None
            found = self.resolver(agent).resolve(name)
            return found.tool if found and found.access >= Access.CALLABLE else None

    def restrictions(self, agent: Agent | str, withholding: str | None = None) -> list[Binding]:
        """Return the restrictions on an agent and its ancestors, nearest first.

        Args:
            agent: A living agent.
            withholding: Gives only those that keep the agent from calling a tool of this name.

        Raises:
            ValueError: The agent is not alive.
        """
        with self._lock:
            resolver = self.resolver(self.agents.require(agent))
            return (
                [*resolver.bindings] if withholding is None else resolver.withholding(withholding)
            )

    # Calls

    @property
    def current_call(self) -> ToolCall | None:
        """The call whose handler is running in this task or thread."""
        return current_call()

    async def execute(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        agent: Agent | str | None = None,
        *,
        on_progress: OnProgress | None = None,
        id: str | None = None,
        approved: bool | Pending = False,
        in_program: bool = False,
        handler: Handler | None = None,
    ) -> ToolResult:
        """Look a tool up, validate the arguments, ask the guards, and run it within its deadline.

        Args:
            name: The tool's registered name.
            arguments: A JSON object.
            agent: Who calls. Without one, it is the unrestricted host.
            on_progress: Called with `done`, `total` and `message`, on the handler's thread.
            id: The provider's id for the call. By default it gets a fresh one.
            approved: The `pending` that someone has approved. It holds once, and only for
                what it shows. True answers every `Ask`. Neither reaches a nested call.
            in_program: For a plugin that runs a model's programs: a program makes this call.
            handler: For an adapter: runs the tool, if it is `external`, in place of its handler.

        Returns:
            The result. A failure is a result too: only the caller's cancellation raises.
        """
        if self._lock.held_here:
            return _under_lock(name)
        options = id, approved, on_progress, in_program, handler
        return await Execution(self, agent, name, arguments, *options).run()

    def execute_sync(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        agent: Agent | str | None = None,
        *,
        on_progress: OnProgress | None = None,
        id: str | None = None,
        approved: bool | Pending = False,
    ) -> ToolResult:
        """Run `execute` from sync code, such as a sync handler, and return its result."""
        if self._lock.held_here:
            return _under_lock(name)
        return run_blocking(
            self.execute(name, arguments, agent, on_progress=on_progress, id=id, approved=approved)
        )

    async def check(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        agent: Agent | str,
        *,
        id: str | None = None,
        approved: bool | Pending = False,
        wrappers: bool = False,
    ) -> ToolResult | None:
        """Look a call up, validate it and ask the guards, but run no handler.

        This is for a host that runs the tool itself, or must know of an `Ask` beforehand. It takes
        the arguments of `execute`, and spends an approval as that does. With `wrappers`, the call
        goes through them too, and they get an empty result in place of the handler's.

        Returns:
            The refusal that `execute` would give, or None.
        """
        if self._lock.held_here:
            return _under_lock(name)
        return await Execution(self, agent, name, arguments, id, approved).check(wrappers)

    def _visible(self, agent: Agent | str | None) -> list[Resolution]:
        with self._lock:
            is_gone = isinstance(agent, Agent) and not agent.alive
            return [] if is_gone else self.resolver(agent).visible()

    def _attach(self, attached: dict[Any, T], item: T, key: str | None = None) -> Handle:
        slot = key or next(self._keys)
        attached[slot] = item
        return Handle(partial(attached.pop, slot, None), self._lock)

    def _scope(self, owner: Agent | str | None, inherited: bool) -> Scope:
        if owner is None:
            return self._global
        agent = self.agents.require(owner)
        if inherited:
            agent._scope = agent._scope or Scope(agent)
            return agent._scope
        agent._private_scope = agent._private_scope or Scope(agent, inherited=False)
        return agent._private_scope

    def _unregister(self, scope: Scope, tool: Tool) -> None:
        if scope.owner is None or scope.owner.alive:
            scope._remove(tool.name)
            self._announce(scope, tool.name, removed=tool)

    def _announce(
        self, scope: Scope, name: str, added: Tool | None = None, removed: Tool | None = None
    ) -> None:
        if scope is self._global:
            self._changes.before.setdefault(name, removed)
        self.signals.scope_changed.notify(self, scope=scope, added=added, removed=removed)

    def _hooks_of(self, owner: Agent | str | None) -> Hooks:
        if owner is None:
            return self._hooks
        agent = self.agents.require(owner)
        agent._hooks = agent._hooks or Hooks()
        return agent._hooks

    def _chain(self, agent: Agent | None) -> Chain:
        line = [each._hooks for each in agent.lineage() if each._hooks] if agent else []
        return chain([self._hooks, *reversed(line)])


def _check_free(name: str, taken: Mapping[str, Tool]) -> None:
    if name in taken:
        raise ValueError(
            f"A tool named {name!r} is already registered. "
            "Dispose its handle first, or pick another name."
        )


def _under_lock(name: str) -> ToolResult:
    text = (
        f"Cannot call {name!r} inside runtime.batch() or a receiver under it. Call it afterwards."
    )
    return ToolResult.error("failed", text)
