"""`palette status`: starts each server, and shows its tools or why it is unavailable."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from palette import ToolRuntime
from palette.cli.output import one_line, out, plain
from palette.gateway.server.gateway import Gateway, Options
from palette.mcp.client.servers import Servers, open_servers
from palette.mcp.moved import moved_here

WAIT_SECONDS = 60
_STDERR_LINES = 5


def started(runtime: ToolRuntime, config: Path) -> AbstractAsyncContextManager[Servers]:
    """Start each server as the gateway would, and refresh its cache."""
    listener = Gateway(runtime, Options())  # a server may offer more to a client that can do more
    return open_servers(runtime, config, wait=WAIT_SECONDS, listener=listener, renew_cache=True)


def status(config: Path | None) -> bool:
    """Print each server's status, and return whether all of them run."""
    files = [config] if config else [file for file, _ in moved_here()]
    if not files:
        raise ValueError(
            "palette setup has moved no server for this folder. Give --mcp-config FILE."
        )
    logging.getLogger("palette").setLevel(logging.ERROR)  # `_show` prints the same problems
    try:
        outcomes = [asyncio.run(_show(file)) for file in files]
        return all(outcomes)
    finally:
        logging.getLogger("palette").setLevel(logging.NOTSET)


async def _show(config: Path) -> bool:
    out.print(plain(config, "bold"))
    runtime = ToolRuntime()
    async with started(runtime, config) as servers:
        for name in servers.names:
            upstream = servers.upstreams.get(name)
            if problem := servers.problems.get(name):
                out.print(plain(f"  {name} is down: {problem}", "red"))
                for line in upstream.stderr[-_STDERR_LINES:] if upstream else ():
                    out.print(plain(f"    {one_line(line, 300)}", "dim"))
                continue
            prefix = f"mcp__{name}__"
            tools = [t.name.removeprefix(prefix) for t in runtime.tools() if t.group == name]
            out.print(plain(f"  {name} has {len(tools)} tools: {', '.join(tools)}", "green"))
        for name, reason in servers.withheld.items():
            out.print(plain(f"  {name} is withheld: {reason}.", "yellow"))
        if servers.withheld:
            out.print("  `palette setup CLIENT` shows each rule, and how to waive it.")
        return not servers.problems
