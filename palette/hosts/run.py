"""One run of a framework's agent, as an agent of the runtime with a session."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import uuid4

from palette.hosts.native import (
    Framework,
    NestedCall,
    calling,
    dispatch_nested,
    framework_of,
    run_native,
)
from palette.manager import Palette
from palette.runtime import (
    Access,
    Agent,
    Handle,
    OnProgress,
    Pending,
    Proceed,
    Restriction,
    Tool,
    ToolCall,
    ToolResult,
    ToolSchema,
)
from palette.session import Session

Setup = Callable[[Agent], object]
Parent = Agent | str | Callable[[Any], Agent | str]

_entered: ContextVar["Run | None"] = ContextVar("entered", default=None)


@dataclass
class Adapter:
    """The settings that every adapter takes, and what it keeps from one run to the next.

    Attributes:
        palette: The palette.
        fixed: Never change the tool list, and reach what a search finds through `tool_call`.
        setup: Called with each run's agent before its first step, to restrict or equip it.
        parent: The agent, such as a tenant's, to put runs under. It may be a function of the
            run's context. A run that another starts goes under that one, which must be below it.
        pauses: The exceptions by which the framework pauses a run. See `ToolRuntime.pause_on`.
    """

    palette: Palette
    fixed: bool = False
    setup: Setup | None = None
    parent: Parent | None = None
    pauses: tuple[type[Exception], ...] = ()
    _last: dict[str, tuple[ToolSchema, Tool]] = field(default_factory=dict, init=False, repr=False)

    def _as_tools(self, schemas: Iterable[ToolSchema]) -> dict[str, Tool]:
        """Making a `Tool` checks its schema, so those of the last step are used again."""
        last, made = self._last, {}
        for schema in schemas:
            source, tool = last.get(schema.name, (None, None))
            if not tool or (source is not schema and not _declares(tool, schema)):
                tool = Tool(**dict(schema), handler=run_native)
            made[schema.name] = schema, tool
        self._last = made
        return {name: tool for name, (_, tool) in made.items()}


class Run:
    """Makes the agent of one run, and holds its session. Close it however the run ends.

    Args:
        adapter: The adapter's settings.
        name: The start of the agent's id.
        context: The framework's own dependencies, which become `call.context`.
        tools: The framework's own tools. They are hidden and searched, for this run alone.
        records: What `record()` gave in earlier runs of this conversation. The latest counts.
        enclosing: The run in whose tool this one starts, if that run cannot `enter()` there.
        beside: The run that has handed over to this one. They get the same parent.

    Attributes:
        agent: The run's agent.

    Raises:
        ValueError: The parent is not alive, or the run starts below another than its parent.
    """

    def __init__(
        self,
        adapter: Adapter,
        name: str | None = None,
        *,
        context: Any = None,
        tools: Iterable[ToolSchema] = (),
        records: Iterable[Any] = (),
        enclosing: "Run | None" = None,
        beside: "Run | None" = None,
    ) -> None:
        self._adapter, self._runtime = adapter, adapter.palette.runtime
        self._started_in = self._runtime.current_call
        self._offered: dict[str, tuple[Tool, Handle]] = {}
        self._withheld = _Withheld()
        self._fatal: Exception | None = None
        self._nested_calls: dict[str, NestedCall] = {}
        self._last = max(filter(_is_record, records), key=lambda r: r["revision"], default=None)
        self._revision: int = self._last["revision"] if self._last else 0
        own = adapter._as_tools(tools)  # noqa: SLF001

        def prepare(agent: Agent) -> None:
            self.agent = agent
            self._register(own)
            self._runtime.around(self._through_framework, agent)
            for pause in adapter.pauses:
                self._runtime.pause_on(pause, agent)

        id = f"{name or 'run'}:{uuid4().hex[:12]}"
        parent = self._parent(beside.agent.parent if beside else self._caller(enclosing), context)
        self._runtime.agents.create(id, parent, context=context, setup=prepare)
        try:
            if adapter.setup:
                adapter.setup(self.agent)
        except BaseException:
            self.close()
            raise

    @cached_property
    def session(self) -> Session:
        """The run's session. It is made on first use, so `offer` and `withhold` can come before."""
        state = {"version": 1, **self._last} if self._last else None  # the first had no number
        return Session(self._adapter.palette, self.agent, self._adapter.fixed, state)

    def schema(self, name: str) -> ToolSchema:
        """Return a tool's definition by its real name, for the framework's policy, not the model.

        A hidden tool has one too, as a search in the same turn may yet unlock it. That of an
        unknown name is empty.
        """
        tool = self._tool(name)
        return tool.declaration() if tool else ToolSchema(name=name, description="", parameters={})

    def knows(self, name: str) -> bool:
        """Tell whether the run's scopes have a tool of this name, hidden or not."""
        return self._tool(name) is not None

    async def explain_unknown(self, name: str) -> str | None:
        """Word the refusal of a name that the framework does not know, with the right one if any.

        Returns:
            The text for the model, or None if the run can call this name or has ended.
        """
        if not self.agent.alive or self._runtime.get(name, self.agent):
            return None
        refusal = await self._runtime.check(name, {}, self.agent)
        return refusal.text if refusal else None

    def offer(self, tools: Iterable[ToolSchema]) -> None:
        """Replace the framework's own tools in this run with `tools`."""
        own = self._adapter._as_tools(tools)  # noqa: SLF001
        with self._runtime.batch():
            if self.agent.alive:
                self._register(own)

    def withhold(self, names: Iterable[str]) -> None:
        """Keep these tools from this run, but not from its children, in place of any before.

        Use it for what the framework's filters drop, and for the names of its other tools.
        """
        with self._runtime.batch():
            if self.agent.alive:
                resolver = self._runtime.resolver(self.agent)
                self._withheld.names = frozenset(filter(resolver.resolve, names))
                bound = any(each.restriction is self._withheld for each in resolver.bindings)
                if self._withheld.names and not bound:
                    self._runtime.restrict(self.agent, self._withheld)

    async def call(
        self,
        name: str,
        arguments: Any,
        framework: Framework,
        id: str | None = None,
        approved: bool | Pending = False,
        on_progress: OnProgress | None = None,
    ) -> ToolResult:
        """Run a call as `Session.call` does, whose arguments it shares.

        Args:
            framework: How to run the framework's own tools, and to apply its policy to a program.

        Returns:
            A `NativeResult` if one of the framework's own tools ran, and else a `ToolResult`.

        Raises:
            Exception: One of `framework.fatal`, if a program's call raised it.
        """
        token = calling.set((self.agent, framework))
        try:
            if nested := self._nested_calls.get(id or ""):
                return await nested.finish(name, arguments)
            result = await self.session.call(name, arguments, id, approved, on_progress)
        finally:
            calling.reset(token)
        if self._fatal:
            raise self._fatal
        return result

    def enter(self) -> ExitStack:
        """Make the runs that start from here on, in this task, children of this one.

        Use it around a call of one of the framework's other tools, which the runtime never sees.

        Returns:
            A context manager that undoes it. A task that ends with the call need not use it.
        """
        undo = self.nesting()
        _entered.set(self)
        return undo

    @staticmethod
    def nesting() -> ExitStack:
        """Return a context manager that undoes every `enter()` within it."""
        undo = ExitStack()
        undo.callback(_entered.set, _entered.get())
        return undo

    def record(self) -> dict[str, Any]:
        """Return the session's state with a `revision`, to store with the framework's history."""
        if self.agent.alive:
            self._revision += 1
            self._last = {"revision": self._revision, **self.session.state()}
        return dict(self._last or {})

    def close(self) -> None:
        """Dispose the agent, and with it the framework's tools."""
        self.agent.dispose()

    def _tool(self, name: str) -> Tool | None:
        with self._runtime.batch():
            found = self._runtime.resolver(self.agent).resolve(name) if self.agent.alive else None
        return found.tool if found else None

    def _caller(self, enclosing: "Run | None") -> Agent | None:
        """Return the agent from whose tool this run starts, if there is one."""
        caller = self._started_in.agent if self._started_in else None
        # Of a call through the runtime and those through frameworks, the innermost counts.
        inside = [
            run.agent
            for run in (enclosing, _entered.get())
            if run and run._started_in is self._started_in  # noqa: SLF001
        ]
        caller = max(inside, key=lambda agent: len([*agent.lineage()]), default=caller)
        is_foreign = caller and caller.alive and caller not in self._runtime.agents
        return None if is_foreign else caller

    def _parent(self, caller: Agent | None, context: Any) -> Agent | None:
        wanted = self._adapter.parent
        if wanted is None or (caller and callable(wanted) and context is None):
            return caller
        home = self._runtime.agents.require(wanted(context) if callable(wanted) else wanted)
        if caller and home not in caller.lineage():
            raise ValueError(
                f"This run's parent= is {home.id!r}, but it starts below {caller.id!r}, whose "
                "tools and rules it would get. Start it outside that run, or give both one parent."
            )
        return caller or home

    def _register(self, tools: dict[str, Tool]) -> None:
        for name, (tool, handle) in [*self._offered.items()]:
            if tools.get(name) is not tool:
                handle.dispose()
                del self._offered[name]
        for name, tool in tools.items():
            if name not in self._offered:
                handle = self._runtime.register(tool, scope=self.agent, inherited=False)
                self._offered[name] = tool, handle

    async def _through_framework(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        """Wrap each call, so that those of a program pass the framework's policy too."""
        framework = framework_of(call)
        if not (framework and call.in_program and call.agent is self.agent):
            return await proceed(call)
        if self._fatal:
            return ToolResult.error("denied", "The run is ending.")
        # What the agent cannot call never reaches the framework, which may have a namesake.
        lacks = not self._runtime.get(call.name, self.agent)
        if lacks and (refusal := await self._runtime.check(call.name, call.arguments, self.agent)):
            return refusal
        self._nested_calls[call.id] = nested = NestedCall(call, proceed)
        try:
            return await dispatch_nested(framework, nested)
        except framework.fatal as error:
            self._fatal = error
            return ToolResult.error("denied", "The run is ending.")
        finally:
            del self._nested_calls[call.id]


class _Withheld(Restriction):
    """The restriction behind `Run.withhold`."""

    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()

    def access(self, name: str) -> Access:
        return Access.PASSED_THROUGH if name in self.names else Access.DECLARED

    def cache_key(self) -> Hashable:
        return self.names


def _declares(tool: Tool, schema: ToolSchema) -> bool:
    return tool.description == schema.description and tool.parameters == schema.parameters


def _is_record(record: Any) -> bool:
    """Tell our records from what someone else stores under the same key."""
    if not (isinstance(record, Mapping) and isinstance(record.get("revision"), int)):
        return False
    return "version" in record or isinstance(record.get("unlocked"), list)
