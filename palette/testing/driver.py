"""The interface through which the test suites operate a host."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable
from typing import Any

from palette.manager import Palette
from palette.runtime import Agent, ToolCall


class Driver(ABC):
    """Operates your host for one test. Any of its methods may be async.

    Args:
        palette: A loaded palette, to which the driver connects a fresh host.

    Attributes:
        fixed: Set it to True if your host's tool list does not change when tools are unlocked. The
            suite assumes this of any host that declares `tool_call`.
        sub_agents: Set it to False if your host has no sub-agents. Then every agent is a root.
        sub_agents_keep_state: Set it to False if each request starts its sub-agents afresh, so
            that they forget what they have unlocked.
        undeclared_calls: Set it to False if your host itself refuses a tool that a request did
            not declare, whatever `enforce` says.
        concurrent: Set it to False if your host never serves two agents at once. Otherwise the
            suites overlap calls: as tasks if `call` is async, and else on threads.
    """

    fixed: bool = False
    sub_agents: bool = True
    sub_agents_keep_state: bool = True
    undeclared_calls: bool = True
    concurrent: bool = True

    def __init__(self, palette: Palette) -> None:
        self.palette = palette

    @abstractmethod
    def create(self, agent_id: str, parent_id: str | None) -> Awaitable[None] | None:
        """Start an agent or a stored conversation, the way your host does.

        For `TenantSuite` it also takes `tenant=`, the id of the new agent's parent, and
        `context=`. A sub-agent is given neither.
        """

    @abstractmethod
    def dispose(self, agent_id: str) -> Awaitable[None] | None:
        """End an agent, which may still have children."""

    @abstractmethod
    def sees(self, agent_id: str) -> Iterable[str] | Awaitable[Iterable[str]]:
        """Return the tool names in the agent's next request, except tools sent as deferred."""

    @abstractmethod
    def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> object:
        """Make a call as the agent's model would. The suite itself detects whether the tool ran.

        If the call needs approval, do not approve it. The method may then raise your host's own
        exception.
        """

    def call_and_decide(
        self, agent_id: str, name: str, arguments: dict[str, Any], approve: bool
    ) -> object:
        """Make a call that pauses for approval, and then approve or decline it.

        If you do not override this, the suites skip the checks that approve a call.
        """
        raise NotImplementedError

    def instructions(self, agent_id: str) -> str | Awaitable[str]:
        """Return the system prompt of the agent's next request.

        `TenantSuite` requires it. Without it, `IsolationSuite` does not check the catalog.
        """
        raise NotImplementedError("For TenantSuite, give the driver instructions(agent_id).")

    def context_of(self, call: ToolCall) -> Any:
        """Return the `context` that was passed to `create`. Override this if your host wraps it."""
        return call.context

    def agent(self, agent_id: str) -> Agent | None:
        """Return the runtime's agent for this id. Override this if your host uses other ids.

        Return None if your host creates an agent for each request and disposes of it afterwards.
        """
        agents = self.palette.runtime.agents
        return agents.get(agent_id) if agent_id in agents else None

    def close(self) -> Awaitable[None] | None:  # noqa: B027 - optional
        """Shut the host down, and detach it from the runtime."""


class RuntimeDriver(Driver):
    """Drives the runtime itself. Subclass it to replace one step with your own."""

    def create(
        self, agent_id: str, parent_id: str | None, tenant: str | None = None, context: Any = None
    ) -> None:
        self.palette.runtime.agents.create(agent_id, parent_id or tenant, context=context)

    def instructions(self, agent_id: str) -> str:
        return self.palette.catalog(agent_id)

    def dispose(self, agent_id: str) -> None:
        self.palette.runtime.agents.require(agent_id).dispose()

    def sees(self, agent_id: str) -> Iterable[str]:
        return [schema.name for schema in self.palette.runtime.schemas(agent_id)]

    def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> object:
        return self.palette.runtime.execute_sync(name, arguments, agent_id)
