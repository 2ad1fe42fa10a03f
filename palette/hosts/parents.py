"""Finds the parent of a run's agent.

If a run starts inside a tool call, its agent is a child of the calling agent, so that restrictions
and scopes reach sub-agents. Otherwise it is a child of the adapter's `parent`.
"""

from typing import Any

from palette import Agent, WrongTenantError
from palette.hosts.adapter import Adapter


def parent_for(adapter: Adapter, caller: Agent | None, context: Any) -> Agent | None:
    """Return the caller, after checking that it is below `parent=`, or else `parent=`."""
    wanted = adapter.parent
    is_sub_agent_without_context = caller and context is None
    if wanted is None or (callable(wanted) and is_sub_agent_without_context):
        return caller
    configured_parent = adapter.palette.runtime.agents.require(
        wanted(context) if callable(wanted) else wanted
    )
    if caller and configured_parent not in caller.lineage():
        raise ValueError(
            f"This run's parent= is {configured_parent.id!r}, but it starts below "
            f"{caller.id!r}, whose tools and rules it would get. "
            "Start it outside that run, or give both one parent."
        )
    return caller or configured_parent


def tenant_for(adapter: Adapter, parent: Agent | None, context: Any) -> str | None:
    """Return the run's tenant. It must be the parent's, even if the parent's run has ended."""
    tenant, inherited = adapter.tenant, parent.tenant if parent else None
    if callable(tenant):
        tenant = None if context is None and inherited else tenant(context)
    if parent and inherited and tenant not in (None, inherited):
        raise WrongTenantError(
            f"This run's tenant is {tenant!r}, but it starts below {parent.id!r}, which belongs to "
            f"{inherited!r}. Start it outside that agent."
        )
    return inherited if tenant is None else tenant
