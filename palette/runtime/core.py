"""`ToolRuntime`, the entry point for registering tools, attaching rules and running calls.

This class only stores state and delegates: `Resolver` decides what an agent sees, and `Execution`
runs a call. Every change is made under one re-entrant lock, and no handler runs under that lock.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, TypeVar, overload

from palette.runtime.agents import Agent, Agents
from palette.runtime.approvals.pauses import Resumed
from palette.runtime.approvals.pending import Pending
from palette.runtime.approvals.spending import Keys, SpendApproval
from palette.runtime.call import Guard, Handler, OnProgress, ToolCall, Wrapper
from palette.runtime.execution import Execution
from palette.runtime.functions import public_methods
from palette.runtime.handle import Handle
from palette.runtime.handlers import current_call
from palette.runtime.hooks import Chain, Hooks, Outages, chain
from palette.runtime.lock import RuntimeLock
from palette.runtime.resolve import RequestFilter, Resolver
from palette.runtime.restrictions import Access, Binding, Restriction, Role, restriction_of
from palette.runtime.result import ToolResult
from palette.runtime.scope import ChangeLog, Scope
from palette.runtime.signals import RuntimeSignals, announce_request
from palette.runtime.threads import run_blocking
from palette.runtime.tool import Tool, ToolSchema
from palette.runtime.unmatched import UnmatchedEntries

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class ToolRuntime:
    """Holds the tools and the agents, decides what each agent sees, and runs calls.

    Every method that takes an agent also accepts the agent's id. Passing no agent means the host
    (the application that embeds the library), which is unrestricted. A disposed agent has no tools.

    Args:
        spend_approval: The store that makes an answer count once across processes and restarts,
            such as `palette.approvals.SpentApprovals`. Without it, the runtime honours only the
            approvals that it has issued itself. It is a function, sync or async, that takes a key
            and returns whether this is the key's first use. If it raises, the call does not run.

    Attributes:
        agents: The living agents.
        signals: The blinker signals that notify plugins of changes and calls.
    """

    def __init__(self, *, spend_approval: SpendApproval | None = None) -> None:
        self._global = Scope(None)
        self._changes = ChangeLog(
            self._global, lambda **names: self.signals.tools_changed.notify(self, **names)
        )
        self._lock = RuntimeLock(self._changes.before, self._changes.announce)
        self._keys = count()
        self._hooks = Hooks()
        self._approval_keys = Keys(spend_approval)
        self._unmatched = UnmatchedEntries()
        self._filters: dict[int, RequestFilter] = {}
        self.signals: RuntimeSignals = RuntimeSignals(self._lock)
        self.agents = Agents(self)

    def batch(self) -> RuntimeLock:
        """Return a context manager that groups several changes into one.

        Other threads wait until the block ends, and `tools_changed` is sent once, at the end.
        This is the runtime's lock, so do not await or call tools inside the block. It is not a
        transaction: an exception does not roll back earlier changes.
        """
        return self._lock

    # Registering tools, restrictions and hooks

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
            agent: Makes the tool local: only this agent has it, and restrictions do not apply.
            scope: Makes the tool scoped: it acts as a global tool for this agent and its
                descendants, and no other agent can learn that it exists. If several scopes have a
                tool with the same name, the nearest scope wins.
            inherited: Pass False to keep a scoped tool from the descendants of `scope`.

        Returns:
            A handle that removes the tool. A local or scoped tool is also removed when its agent
            is disposed.

        Raises:
            ValueError: The same scope or agent has a tool of this name, or the agent is not alive.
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
                _check_name_is_free(tool.name, local)
                return self._attach(local, tool, key=tool.name)
            table = self._scope(scope, inherited)
            _check_name_is_free(tool.name, table.tools)
            table._add(tool)
            self._record_change(table, tool.name, added=tool)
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
        """Register a typed function as a tool. Use it as a decorator; it returns no handle.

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
        """Register each public method of an object as a tool. If one fails, none is registered.

        Args:
            source: The object. Methods that it inherits from another package are left out.
            prefix: Prepended to each method's name.
            scope: As in `register`.
            fields: Fields of `Tool` that apply to all the tools, such as `group`.

        Returns:
            A handle that removes the tools.

        Raises:
            ValueError: The object has no public method, a method's parameters have no JSON Schema,
                or a name is already registered.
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
        """Limit which global and scoped tools an agent and its descendants may have.

        Args:
            agent: The agent. A tool must pass its restrictions and those of all its ancestors.
            allow: Names or `*` patterns, a role, or a custom `Restriction`. A role is a function
                that takes a `Tool` and returns whether it matches. Its answer must depend only on
                the tool. If it raises, the tool is forbidden.
            deny: Names, groups or `*` patterns in any spelling that a search accepts, or a role. It
                takes precedence over `allow`. An entry of either list that matches no tool is
                logged at the agent's first request.

        Returns:
            A handle that lifts the restriction.

        Raises:
            ValueError: Neither `allow` nor `deny` is given, or the agent is not alive.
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
        """Add a guard: `fn(call)` runs before each call, once the arguments are validated.

        Args:
            fn: Returns None to allow the call, a reason to deny it, or an `Ask` to require
                approval. If it raises, the call is denied. A sync guard runs on the caller's event
                loop, so a guard that waits should be async.
            agent: Limits the guard to the calls of this agent and its descendants.

        Returns:
            A handle that removes the guard.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).guards, fn)

    def around(self, fn: Wrapper, agent: Agent | str | None = None) -> Handle:
        """Add a wrapper around each call, refused calls included, to trace, retry or redact it.

        Args:
            fn: An `async def fn(call, proceed)` that returns a `ToolResult`, usually that of
                `await proceed(call)`. The wrapper attached first is the outermost.
            agent: Limits the wrapper to the calls of this agent and its descendants.

        Returns:
            A handle that removes the wrapper.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).wrappers, fn)

    def is_guarded(self, agent: Agent | str) -> bool:
        """Return whether any guard applies to the calls of a living agent."""
        with self._lock:
            return bool(self._chain(self.agents.require(agent)).guards)

    def is_wrapped(self, agent: Agent | str) -> bool:
        """Return whether any wrapper applies to the calls of a living agent."""
        with self._lock:
            return bool(self._chain(self.agents.require(agent)).wrappers)

    def pause_on(self, exception: type[Exception], agent: Agent | str | None = None) -> Handle:
        """Declare an exception that a framework raises to pause a run, rather than to fail it.

        If a guard raises the exception, it counts as an `Ask`. The exception is never logged, and
        is kept in `result.exception` so that the adapter can raise it again.

        Args:
            exception: The exception's class.
            agent: Limits this to the calls of this agent and its descendants.

        Returns:
            A handle that undoes this.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).pauses, exception)

    def report_outages(self, fn: Outages, agent: Agent | str | None = None) -> Handle:
        """Let searches tell the model that a source of tools, such as an MCP server, is down.

        Args:
            fn: Returns sentences for the model. It takes a function that tells, for a server's
                name, whether the agent may hear of it. It runs under the runtime's lock.
            agent: Limits this to the searches of this agent and its descendants.

        Returns:
            A handle that undoes this.
        """
        with self._lock:
            return self._attach(self._hooks_of(agent).outages, fn)

    def outages(self, agent: Agent, may_name: Callable[[str], bool]) -> list[str]:
        """Return the sentences of each `report_outages` that applies to an agent."""
        with self._lock:
            levels = [self._hooks, *(each._hooks for each in agent.lineage() if each._hooks)]
            return [
                line for hooks in levels for fn in hooks.outages.values() for line in fn(may_name)
            ]

    def filter_requests(
        self,
        keep: Callable[[Agent | None, str], bool],
        *,
        cache_key: Callable[[Agent | None], Hashable] | None = None,
    ) -> Handle:
        """Leave tools out of model requests, even exempt and local tools. They stay callable.

        Args:
            keep: Called with an agent and a tool's name. False leaves the tool out.
            cache_key: Returns equal values for agents that get the same answers from `keep`. It
                lets a search cache its tool counts instead of calling `keep` for every tool.

        Returns:
            A handle that removes the filter.
        """
        with self._lock:
            return self._attach(self._filters, RequestFilter(keep, cache_key))

    # What an agent sees

    def resolver(self, agent: Agent | str | None = None) -> Resolver:
        """Return a `Resolver`, with which a plugin can look up tool names for `agent`.

        The resolver is valid only inside the `batch()` in which it was created.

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
        with self._lock:
            return [found.tool for found in self._resolver_or_empty(agent).visible()]

    def requested(self, agent: Agent | str | None = None) -> list[Tool]:
        """Return the tools in `tools(agent)` that pass the request filters, in the same order."""
        with self._lock:
            resolver = self._resolver_or_empty(agent)
            self._unmatched.log(resolver)
            return [found.tool for found in resolver.visible() if found.declared]

    def schemas(self, agent: Agent | str | None = None) -> list[ToolSchema]:
        """Return a `ToolSchema` for each tool in `requested(agent)`, to send in the next request.

        Raises:
            ValueError: No living agent has this id. A disposed `Agent` gives an empty list.
        """
        schemas = [tool.declaration() for tool in self.requested(agent)]
        if agent is not None and (found := self.agents._find(agent)):
            announce_request(self, found, lambda: (schemas, None, None))
        return schemas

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
            withholding: A tool's name. If given, only the restrictions that keep the agent from
                calling that tool are returned.

        Raises:
            ValueError: The agent is not alive.
        """
        with self._lock:
            resolver = self.resolver(self.agents.require(agent))
            if withholding is None:
                return [*resolver.bindings]
            return resolver.withholding(withholding)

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
        resumed: Resumed | None = None,
    ) -> ToolResult:
        """Look a tool up, validate the arguments, ask the guards, and run it within its deadline.

        Args:
            name: The tool's registered name.
            arguments: A JSON object.
            agent: The calling agent. Without one, the caller is the host, which is unrestricted.
            on_progress: Called with `done`, `total` and `message`, on the handler's thread.
            id: The provider's id for the call. By default, a new id is generated.
            approved: The `pending` of an earlier result, once someone has approved it. It is valid
                once, and only for the call that it describes. True approves every `Ask`. Neither
                form applies to nested calls.
            in_program: For plugins such as Code Mode: True if a model's program makes this call.
            handler: For adapters: runs in place of the tool's handler, if the tool is `external`.
            resumed: For sessions: what the handler gets back after it raised `Pause`.

        Returns:
            The result. Failures are returned as results too. Only cancellation of the caller
            raises.
        """
        if self._lock.held_here:
            return _called_under_lock(name)
        options = id, approved, on_progress, in_program, handler, resumed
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
            return _called_under_lock(name)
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

        Use this if the host runs the tool itself, or must know in advance whether a call needs
        approval. The arguments are as in `execute`, and an approval is spent here too. With
        `wrappers=True`, the wrappers run too, and get an empty result in place of the handler's.

        Returns:
            The refusal that `execute` would return, or None if the call may run.
        """
        if self._lock.held_here:
            return _called_under_lock(name)
        return await Execution(self, agent, name, arguments, id, approved).check(wrappers)

    def _resolver_or_empty(self, agent: Agent | str | None) -> Resolver:
        """Return the agent's resolver, or one without tools if the agent is disposed."""
        if isinstance(agent, Agent) and not agent.alive:
            return Resolver(agent, {}, [], [], [])
        return self.resolver(agent)

    def _attach(self, attached: dict[Any, T], item: T, key: str | None = None) -> Handle:
        """Store `item` under `key` or the next sequence number. Return a handle that removes it."""
        slot = key or next(self._keys)
        attached[slot] = item
        return Handle(partial(attached.pop, slot, None), self._lock)

    def _scope(self, owner: Agent | str | None, inherited: bool) -> Scope:
        """Return the global scope or a scope of `owner`, which is created on first use."""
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
            self._record_change(scope, tool.name, removed=tool)

    def _record_change(
        self, scope: Scope, name: str, added: Tool | None = None, removed: Tool | None = None
    ) -> None:
        """Send `scope_changed` now, and queue a global change for the next `tools_changed`."""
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
        nearest_first = [each._hooks for each in agent.lineage() if each._hooks] if agent else []
        return chain([self._hooks, *reversed(nearest_first)])


def _check_name_is_free(name: str, taken: Mapping[str, Tool]) -> None:
    if name in taken:
        raise ValueError(
            f"A tool named {name!r} is already registered. "
            "Dispose its handle first, or pick another name."
        )


def _called_under_lock(name: str) -> ToolResult:
    text = (
        f"Cannot call {name!r} inside runtime.batch() or a receiver under it. Call it afterwards."
    )
    return ToolResult.error("failed", text)
