"""Starts a client's servers once, to learn their tools and what moving each would save."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from palette import Palette, PaletteConfig, Tool, ToolRuntime
from palette.cli.output import declared_bytes, request_bytes
from palette.cli.status import WAIT_SECONDS
from palette.gateway.server.gateway import Gateway, Options
from palette.gateway.server.tool_list import MAX_CATALOG_BYTES
from palette.gateway.setup import Candidate, Plan
from palette.mcp.client.servers import open_servers
from palette.session import tool_call_schema


class Measured(NamedTuple):
    """One server's tools, or why they are not known."""

    names: list[str]
    tools: list[Tool]
    problem: str | None


async def measure(plan: Plan, servers: Iterable[Candidate], cache: bool) -> dict[str, Measured]:
    """Start the servers and list their tools. With `cache`, also fill the gateway's cache."""
    entries = {each.name: each.entry for each in servers if each.entry}
    runtime = ToolRuntime()
    listener = Gateway(runtime, Options())  # a server may offer more tools to a capable client
    logger = logging.getLogger("palette")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the caller shows each problem beside its server
    try:
        async with open_servers(
            runtime,
            plan.file,
            entries=entries,
            wait=WAIT_SECONDS,
            listener=listener,
            renew_cache=cache,
        ) as started:
            return {
                name: Measured(
                    [tool.name for tool in upstream.offer.tools],
                    [tool for tool in runtime.tools() if tool.group == name],
                    started.problems.get(name),
                )
                for name, upstream in started.upstreams.items()
            }
    finally:
        logger.setLevel(level)


def full_bytes(tools: Iterable[Tool]) -> int:
    """Return the bytes that the tools add to each request without the gateway."""
    return declared_bytes(tool.declaration() for tool in tools)


def gateway_bytes(tools: Iterable[Tool]) -> int:
    """Return the bytes that the gateway adds to each request, with these tools behind it."""
    runtime = ToolRuntime()
    for tool in tools:
        runtime.register(tool)
    with Palette(runtime, PaletteConfig(max_catalog_bytes=MAX_CATALOG_BYTES)) as palette:
        search = request_bytes(palette, runtime.agents.create("setup"))
    tool_call = tool_call_schema(palette.config.search_name)
    return search + 2 * declared_bytes([tool_call])  # `tool_read` is as large
