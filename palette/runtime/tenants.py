"""Decides which tenant an agent belongs to. Approvals, the journal and shared limits go by it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from palette.runtime.agents import Agent

TenantKey = tuple[str | None, *tuple[str, ...]]
"""`(name,)` for a named tenant, or else `(None, *ids)`. So a name never equals an agent's id."""


def tenant_of(agent: "Agent | None", tool: str | None = None) -> TenantKey:
    """Return a key that is equal for the agents of one tenant.

    Without `tenant=`, the ids of the agent's ancestors stand for the tenant, from the root down.
    Runs of frameworks are left out, as they get a new id after each pause.

    Args:
        agent: The agent, or None for the host.
        tool: The tool that the agent calls, if the key is for that call alone.
    """
    if agent is None:
        return (None,)
    if agent.tenant is not None:
        return (agent.tenant,)
    _, *ancestors = agent.lineage()
    ids = [each.id for each in reversed(ancestors) if not each._is_run]
    # An agent that shares tools with its descendants is their tenant. It belongs to that tenant
    # itself when it calls one of those tools, and otherwise if nothing is above it.
    shared = None if agent._is_run else agent._scope
    if shared and (not ids if tool is None else _is_from_shared_scope(agent, tool)):
        ids.append(agent.id)
    return (None, *ids)


def _is_from_shared_scope(agent: "Agent", tool: str) -> bool:
    nearer = agent._tools, agent._private_scope.tools if agent._private_scope else ()
    is_shadowed = any(tool in tools for tools in nearer)
    return agent._scope is not None and tool in agent._scope.tools and not is_shadowed
