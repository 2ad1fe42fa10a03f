"""The agent tree.

An agent stands for one conversation, or for a group of them such as a tenant. It inherits
restrictions, hooks, scoped tools, context and tenant from its ancestors. It is "living" from
`Agents.create` until `dispose`, which also disposes its descendants and drops everything attached
to them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from palette.runtime.approvals.pending import Pending
from palette.runtime.call import OnProgress
from palette.runtime.current import AsCurrent, current_agent
from palette.runtime.errors import DisposedAgentError, WrongTenantError
from palette.runtime.following import Following, Translate
from palette.runtime.hooks import Hooks
from palette.runtime.patterns import Patterns
from palette.runtime.restrictions import Restriction
from palette.runtime.result import ToolResult
from palette.runtime.scope import Scope
from palette.runtime.tenants import TenantKey, tenant_of
from palette.runtime.tool import Tool

if TYPE_CHECKING:
    from palette.runtime.core import ToolRuntime

MAX_TENANT_CHARS = 256


class Agent:
    """A node in the agent tree, usually one conversation. Made by `runtime.agents.create`."""

    def __init__(
        self,
        agents: "Agents",
        id: str,
        parent: "Agent | None" = None,
        context: Any = None,
        tenant: str | None = None,
        is_run: bool = False,
    ) -> None:
        self._agents = agents
        self._id = id
        self._parent = parent
        self._context: Any = parent._context if context is None and parent else context
        self._tenant: str | None = parent._tenant if tenant is None and parent else tenant
        self._is_run = is_run
        self._alive = True
        self._had_rules = False
        """Whether, when it was disposed, it had anything that its descendants must inherit."""
        self._children: dict[str, Agent] = {}
        self._tools: dict[str, Tool] = {}
        self._restrictions: dict[int, Restriction] = {}
        # Most agents have none of these, so they are created on first use.
        self._scope: Scope | None = None
        self._private_scope: Scope | None = None
        self._hooks: Hooks | None = None
        self._programs: Patterns | None = None

    @property
    def id(self) -> str:
        """The id, which no other living agent has."""
        return self._id

    @property
    def parent(self) -> "Agent | None":
        """The parent, or None for a root."""
        return self._parent

    @property
    def context(self) -> Any:
        """The `context=` of this agent, or else of its parent. The model never sees it."""
        return self._context

    @property
    def tenant(self) -> str | None:
        """The `tenant=` that this agent or an ancestor was created with, or None."""
        return self._tenant

    @property
    def tenant_key(self) -> TenantKey:
        """A key that is equal for agents of the same tenant.

        It is `(tenant,)` if the agent has a tenant. Otherwise it is None, followed by the ids of
        the agents that stand for its tenant.
        """
        return tenant_of(self)

    @property
    def alive(self) -> bool:
        """False once the agent is disposed."""
        return self._alive

    @property
    def local_tools(self) -> Mapping[str, Tool]:
        """The tools that were registered with `agent=`, by name."""
        return MappingProxyType(self._tools)

    @property
    def has_programs(self) -> bool:
        """Whether the agent may run Code Mode programs: False if created with `programs=[]`."""
        return self._programs is None or self._programs.finite != frozenset()

    async def execute(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        id: str | None = None,
        approved: bool | Pending = False,
    ) -> ToolResult:
        """Run a call as this agent. The arguments and result are those of `ToolRuntime.execute`."""
        return await self._agents._runtime.execute(
            name, arguments, self, on_progress=on_progress, id=id, approved=approved
        )

    def execute_sync(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        id: str | None = None,
        approved: bool | Pending = False,
    ) -> ToolResult:
        """Run `execute` from sync code, with the same options, and return its result."""
        return self._agents._runtime.execute_sync(
            name, arguments, self, on_progress=on_progress, id=id, approved=approved
        )

    def as_current(self) -> AbstractContextManager["Agent"]:
        """Make this `agents.current` for a `with` block, and for the tasks that start in it."""
        return AsCurrent(self)

    def lineage(self) -> Iterator["Agent"]:
        """Yield this agent, and then its ancestors up to the root."""
        agent: Agent | None = self
        while agent is not None:
            yield agent
            agent = agent._parent

    def dispose(self) -> None:
        """Remove this agent, its descendants and everything attached to them. Idempotent."""
        self._agents._dispose(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.dispose()

    def _end(self) -> None:
        self._alive = False
        has_hooks = self._hooks and (self._hooks.guards or self._hooks.wrappers)
        forbids = any(each.binds_descendants for each in self._restrictions.values())
        self._had_rules = bool(has_hooks or forbids or self._scope)
        for attached in (self._children, self._tools, self._restrictions):
            attached.clear()
        self._scope = self._private_scope = self._hooks = None

    def __repr__(self) -> str:
        return f"<Agent {self._id!r}{'' if self._alive else ' (disposed)'}>"


def above_ended_runs(agent: Agent | None) -> Agent | None:
    """Return the agent or, if it is a run that has ended, the ancestor that can take its place.

    Raises:
        ValueError: Work that moved up there would escape an ended run's rules.
    """
    while agent and agent._is_run and not agent.alive:
        if agent._had_rules:
            raise DisposedAgentError(
                f"This run starts below {agent.id!r}, which has ended, and would escape its rules. "
                "Put those rules on the parent, or make this run independent: start its task with "
                "context=contextvars.Context()."
            )
        agent = agent.parent
    return agent


class Agents:
    """The living agents of a runtime. Iteration gives parents before their children."""

    def __init__(self, runtime: "ToolRuntime") -> None:
        self._runtime = runtime
        self._living: dict[str, Agent] = {}
        self._being_created: set[Agent] = set()
        """Living agents whose `setup` or `agent_created` receivers are still running."""

    @property
    def current(self) -> Agent | None:
        """The agent at work in this task or thread, and so the parent for a sub-agent.

        In a handler, it is the calling agent. Elsewhere `Agent.as_current` sets it. It may have
        been disposed since. An agent of another runtime does not count.
        """
        agent = current_agent()
        return agent if agent and agent._agents is self else None

    def create(
        self,
        id: str,
        parent: Agent | str | None = None,
        *,
        tenant: str | None = None,
        context: Any = None,
        programs: Iterable[str] | None = None,
        setup: Callable[[Agent], object] | None = None,
        is_run: bool = False,
    ) -> Agent:
        """Add an agent.

        Args:
            id: An id that no living agent has.
            parent: The agent whose restrictions, guards and scopes it inherits.
            tenant: The customer that the agent works for. Descendants inherit it.
            context: What handlers and guards read as `call.context`. By default, the parent's.
            programs: Patterns of the tools that this agent's Code Mode programs may call, besides
                exempt tools. An empty list disables programs. By default, every tool is allowed.
            setup: Called with the agent, under the runtime's lock, before `agent_created` is sent.
            is_run: For adapters: True if the agent stands for one run of a framework. Such an
                agent gets a new id after each pause, so its id is left out of `tenant_key`.

        Returns:
            The agent. Dispose it, or use it in a `with` block.

        Raises:
            ValueError: The id is taken, or the parent is not alive or has another tenant. An
                exception from `setup` or from an `agent_created` receiver propagates too, and the
                agent is then removed.
        """
        if not isinstance(id, str) or not id:
            raise ValueError(f"An agent's id must be a non-empty string, not {id!r}.")
        is_valid_tenant = isinstance(tenant, str) and 0 < len(tenant) <= MAX_TENANT_CHARS
        if tenant is not None and not is_valid_tenant:
            raise ValueError(
                f"tenant= must be text of 1 to {MAX_TENANT_CHARS} characters, not {tenant!r:.80}."
            )
        with self._runtime.batch():
            if id in self._living:
                raise ValueError(f"Agent {id!r} already exists. Dispose it or pick another id.")
            if parent is not None and self._find(parent) is None:
                raise DisposedAgentError(
                    f"Cannot create agent {id!r}: its parent {parent!r} is not a living agent of "
                    "this runtime. Create the parent first."
                )
            parent_agent = None if parent is None else self._find(parent)
            if parent_agent and tenant is not None and parent_agent.tenant not in (None, tenant):
                raise WrongTenantError(
                    f"Cannot create agent {id!r} for the tenant {tenant!r}: its parent "
                    f"{parent_agent.id!r} belongs to {parent_agent.tenant!r}. Leave tenant= out."
                )
            agent = Agent(self, id, parent_agent, context, tenant, is_run)
            agent._programs = None if programs is None else Patterns(programs)
            self._living[id] = agent
            if agent._parent is not None:
                agent._parent._children[id] = agent
            self._being_created.add(agent)
            try:
                if setup:
                    setup(agent)
                self._send_created(agent)
            except BaseException:
                agent.dispose()
                raise
            finally:
                self._being_created.remove(agent)
            return agent

    def get(self, id: str) -> Agent:
        """Return the living agent with this id. To ask whether there is one, use `id in agents`.

        Raises:
            ValueError: There is none.
        """
        with self._runtime.batch():
            if id not in self:
                raise DisposedAgentError(
                    f"{id!r} is not a living agent. Ask with `id in runtime.agents`."
                )
            return self.require(id)

    def require(self, agent: Agent | str) -> Agent:
        """Return the living agent for an `Agent` or an id.

        Raises:
            ValueError: There is none.
        """
        with self._runtime.batch():
            found = self._find(agent)
        if found is None:
            raise DisposedAgentError(
                f"{agent!r} is not a living agent of this runtime. Create it first."
            )
        return found

    def follow(
        self, created: Any, disposed: Any, translate: Translate | None = None, *, bus: Any = None
    ) -> Following:
        """Create and dispose agents whenever the host sends its own lifecycle signals.

        A signal is anything with `connect` and `disconnect`, such as blinker's, Django's or Qt's.
        Each event must carry `agent_id` and, for a child, `parent_id`. Repeated events and
        disposals of unknown agents are ignored.

        Args:
            created: Sent when an agent starts. It may carry a `tenant` and a `context` too.
            disposed: Sent when an agent ends, or a list of such signals.
            translate: Converts any other payload. It receives what the signal sends, as in
                `translate(sender, **payload)`. It returns a dict with those keys, or None to
                ignore the event.
            bus: An event bus with `on`, and with `off` or `remove_listener`. `created` and
                `disposed` are then its names or classes of events.

        Returns:
            A handle that disconnects from the signals, and leaves the agents as they are. If the
            host's events arrive late, its `create` makes an agent at once.

        Raises:
            TypeError: A signal or the bus lacks those methods.
        """
        ends = disposed if type(disposed) in (list, tuple, set) else [disposed]
        return Following(self, self._runtime.batch(), created, ends, translate, bus)

    def __iter__(self) -> Iterator[Agent]:
        with self._runtime.batch():
            return iter(
                [agent for agent in self._living.values() if agent not in self._being_created]
            )

    def __contains__(self, agent: Agent | str) -> bool:
        with self._runtime.batch():
            found = self._find(agent)
            return found is not None and found not in self._being_created

    def __len__(self) -> int:
        with self._runtime.batch():
            return len(self._living) - sum(agent.alive for agent in self._being_created)

    def _find(self, agent: Agent | str) -> Agent | None:
        if isinstance(agent, Agent):
            return agent if self._living.get(agent._id) is agent else None
        return self._living.get(agent) if isinstance(agent, str) else None

    def _find_or_disposed(self, agent: Agent | str) -> Agent:
        """Return the living agent, or a disposed agent with the same id if there is none.

        This never returns None, because wrappers and receivers would take None for the host.
        """
        if found := self._find(agent):
            return found
        if isinstance(agent, Agent) and not agent.alive:
            return agent
        placeholder = Agent(self, agent.id if isinstance(agent, Agent) else str(agent))
        placeholder._end()
        return placeholder

    def _send_created(self, agent: Agent) -> None:
        # A receiver may load a plugin, which connects a new receiver. The plugin cannot find this
        # agent by iterating yet, so keep going until the new receivers have been called too.
        signal = self._runtime.signals.agent_created
        called: list[Callable[..., Any]] = []
        while True:
            remaining = [r for r in signal.receivers_for(self._runtime) if r not in called]
            if not remaining:
                return
            called += remaining
            for receiver in remaining:
                if agent.alive and not signal.is_muted:
                    receiver(self._runtime, agent=agent)

    def _dispose(self, root: Agent) -> None:
        with self._runtime.batch():
            if not root.alive:
                return
            if root._parent is not None:
                del root._parent._children[root.id]
            subtree = [root]
            for agent in subtree:  # a work list, as recursion would limit the tree's depth
                subtree += agent._children.values()
                del self._living[agent.id]
                agent._end()
            for agent in reversed(subtree):
                self._runtime.signals.agent_disposed.notify(self._runtime, agent=agent)
