"""Drives a `Session` for each agent."""

from typing import Any

from palette.manager import Palette
from palette.session import TOOL_CALL, Session
from palette.testing.driver import Driver


def as_declared(declared: list[str], name: str, arguments: Any) -> tuple[str, Any]:
    """Return the call as a model would make it: through `tool_call` if the tool is undeclared."""
    if name in declared or TOOL_CALL not in declared:
        return name, arguments
    return TOOL_CALL, {"name": name, "arguments": arguments}


class SessionDriver(Driver):
    """Drives `Session`. Set `fixed` in a subclass for a fixed list."""

    def __init__(self, palette: Palette) -> None:
        super().__init__(palette)
        self._sessions: dict[str, Session] = {}

    def create(
        self, agent_id: str, parent_id: str | None, tenant: str | None = None, context: Any = None
    ) -> None:
        agent = self.palette.runtime.agents.create(agent_id, parent_id or tenant, context=context)
        self._sessions[agent_id] = Session(self.palette, agent, self.fixed)

    def dispose(self, agent_id: str) -> None:
        self._sessions.pop(agent_id).agent.dispose()

    def instructions(self, agent_id: str) -> str:
        return str(self._sessions[agent_id].instructions)

    def sees(self, agent_id: str) -> list[str]:
        return [schema.name for schema in self._sessions[agent_id].schemas()]

    async def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> None:
        await self.call_and_decide(agent_id, name, arguments, approve=False)

    async def call_and_decide(
        self, agent_id: str, name: str, arguments: dict[str, Any], approve: bool
    ) -> None:
        session, call = self._sessions[agent_id], as_declared(self.sees(agent_id), name, arguments)
        pending = (await session.call(*call)).pending
        if pending and approve:
            await session.call(*call, approved=pending)
