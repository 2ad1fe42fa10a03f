"""Maps an agent to the tenant key of its rows, and a tenant to the names that `forget` deletes."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from palette import Agent, ToolRuntime


class Tenants:
    """Uses the journal's `tenant=` function if that returns a name, and else `Agent.tenant_key`."""

    def __init__(self, runtime: ToolRuntime, given: Callable[[Agent], object] | None) -> None:
        self._runtime, self._given = runtime, given

    def key(self, agent: Agent) -> str:
        given = self._given_name(agent)
        name, *ids = agent.tenant_key if given is None else (given,)
        return _as_key(name) if name is not None else key_of_ids(*reversed(ids))

    def names(self, tenant: object) -> set[str]:
        """Return the names that identify a tenant's rows, or those of an agent's subtree."""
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
        with suppress(Exception):  # the host's function may work only for per-request agents
            names.update(filter(None, [self._given_name(tenant)]))
        return names

    def shared_key(self, tenant: object) -> str | None:
        """Return the key under which earlier releases mixed an agent's rows with its siblings'."""
        if not isinstance(tenant, Agent) or tenant.tenant is not None:
            return None
        with suppress(Exception):
            if self._given_name(tenant) is not None:
                return None
        _, *ids = tenant.tenant_key
        return _as_key(*(id for id in reversed(ids) if id != tenant.id))

    def _given_name(self, agent: Agent) -> str | None:
        tenant = self._given(agent) if self._given else None
        if tenant is None:
            return None
        return tenant.id if isinstance(tenant, Agent) else str(tenant)


def key_of_ids(*ids: str | None) -> str:
    """Return the key of the agents below these ancestors, nearest first, that have no tenant."""
    return _as_key(None, *ids) if ids else _as_key()


def is_named(key: str) -> bool:
    return key.startswith('["')


@lru_cache(maxsize=1024)
def _as_key(*names: str | None) -> str:
    return json.dumps(names)
