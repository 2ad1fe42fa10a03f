"""Which tenant's key an agent's rows get, and which names stand for a tenant in `forget`."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from palette import Agent, ToolRuntime


class Tenants:
    """Reads `Agent.tenant_key`, unless the journal's own `tenant=` function gives a name."""

    def __init__(self, runtime: ToolRuntime, given: Callable[[Agent], object] | None) -> None:
        self._runtime, self._given = runtime, given

    def key(self, agent: Agent) -> str:
        if (name := self._given_name(agent)) is not None:
            return _as_key(name)
        if agent.tenant_key:
            return _as_key(*reversed(agent.tenant_key))
        # A root that shares tools with its descendants stands for a tenant, and searches as one.
        scopes = self._runtime.resolver(agent).scopes
        return _as_key(*(scope.owner.id for scope in scopes if scope.owner and scope.inherited))

    def names(self, tenant: object) -> set[str]:
        """Return the names by which rows of a tenant, or from below its agent, are stored."""
        if not isinstance(tenant, Agent):
            return {str(tenant)}
        if tenant.parent and tenant.parent.tenant is not None:
            raise ValueError(
                f"Agent {tenant.id!r} is only one member of the tenant {tenant.tenant!r}, and rows "
                f"are kept by tenant. To delete them all, call forget({tenant.tenant!r})."
            )
        below = [each for each in self._runtime.agents if tenant in each.lineage()]
        own_name = tenant.id if tenant.tenant is None else tenant.tenant
        names = {own_name, *(each.tenant for each in below if each.tenant is not None)}
        with suppress(Exception):  # the function may be written for the agents of requests only
            names.update(filter(None, [self._given_name(tenant)]))
        return names

    def _given_name(self, agent: Agent) -> str | None:
        tenant = self._given(agent) if self._given else None
        if tenant is None:
            return None
        return tenant.id if isinstance(tenant, Agent) else str(tenant)


@lru_cache(maxsize=1024)
def _as_key(*names: str) -> str:
    return json.dumps(names)
