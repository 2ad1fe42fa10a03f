"""How the isolation suite operates a host."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from palette.manager import Palette
from palette.runtime import Agent


class Driver(ABC):
    """Made for each test with a loaded palette, to which it connects a fresh host."""

    def __init__(self, palette: Palette) -> None:
        self.palette = palette

    @abstractmethod
    def create(self, agent_id: str, parent_id: str | None) -> None:
        """Start an agent, the way your host does."""

    @abstractmethod
    def dispose(self, agent_id: str) -> None:
        """End an agent, which may still have children."""

    @abstractmethod
    def sees(self, agent_id: str) -> Iterable[str]:
        """The names that the agent's next request declares. Your host's own tools are ignored."""

    @abstractmethod
    def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> object:
        """Make a call as the agent's model would. The suite sees for itself whether it ran."""

    def agent(self, agent_id: str) -> Agent | None:
        """The runtime's agent. Override this if your host gives it another id."""
        return self.palette.runtime.agents.get(agent_id)

    def close(self) -> None:  # noqa: B027 - optional
        """Shut the host down, and detach it from the runtime."""


class RuntimeDriver(Driver):
    """Drives the runtime itself. Subclass it to replace one step with your own."""

    def create(self, agent_id: str, parent_id: str | None) -> None:
        self.palette.runtime.agents.create(agent_id, parent_id)

    def dispose(self, agent_id: str) -> None:
        self.palette.runtime.agents.require(agent_id).dispose()

    def sees(self, agent_id: str) -> Iterable[str]:
        return [schema.name for schema in self.palette.runtime.schemas(agent_id)]

    def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> object:
        return self.palette.runtime.execute_sync(name, arguments, agent_id)
