"""The gateway's start-up and call times, beside a direct connection and FastMCP's proxy."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from mcp import Client, StdioServerParameters, stdio_client

from palette.mcp_apps import CLIENTS, Place, Rules, Table
from tests.benchmarks.common import awaited_seconds, ms, seconds, table
from tests.mcp.servers import config_file, serve_entry
from tests.mcp.users import write

PROXY = """
import json, sys
from fastmcp.server import create_proxy
create_proxy(json.load(open(sys.argv[1])), mode="auto").run(show_banner=False)
"""


def run(data):
    if shutil.which("mcp-server-memory"):
        beside_others()
        lazy_start()
    else:
        print("For calls and starts, install npm's @modelcontextprotocol/server-memory.\n")
    rule_check()


def beside_others():
    with TemporaryDirectory() as folder:
        direct = {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": f"{folder}/graph"}}
        config = config_file(Path(folder), memory=direct)
        offline = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
        proxy = {"command": sys.executable, "args": ["-c", PROXY, str(config)], "env": offline}
        routes = {
            "direct": (direct, "read_graph", {}),
            "palette": (
                serve_entry("--mcp-config", config),
                "tool_call",
                {"name": "mcp__memory__read_graph"},
            ),
            "FastMCP's proxy": (proxy, "read_graph", {}),
        }
        samples = [{name: asyncio.run(measure(*routes[name])) for name in routes} for _ in range(5)]
    times = {name: [median(s[name][at] for s in samples) for at in (0, 1)] for name in routes}
    rows = [
        [n, ms(start), ms(call), ms(call - times["direct"][1])]
        for n, (start, call) in times.items()
    ]
    added = [times[name][1] - times["direct"][1] for name in ("FastMCP's proxy", "palette")]
    start_ratio = times["FastMCP's proxy"][0] / times["palette"][0]
    rows.append(["FastMCP / palette", f"{start_ratio:.1f}x", "", f"{added[0] / added[1]:.1f}x"])
    table(["median", "start to first list", "a call", "added to a call"], rows)


def lazy_start():
    """Ten servers with a warm cache, beside a process that only imports the SDK."""
    with TemporaryDirectory() as folder:
        servers = {
            f"memory{n}": {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": f"g{n}"}}
            for n in range(10)
        }
        entry = serve_entry("--lazy", "--mcp-config", config_file(Path(folder), **servers))
        entry["env"] = {**entry.get("env", {}), "XDG_CACHE_HOME": folder}
        asyncio.run(first_list(entry))  # fills the cache
        bare = [sys.executable, "-c", "import mcp"]
        samples = [
            (seconds(subprocess.run, bare), asyncio.run(first_list(entry))) for _ in range(9)
        ]
    imported, listed = map(median, zip(*samples, strict=True))
    table(
        ["median", "`import mcp`", "start to first list", "ratio"],
        [["`--lazy`, ten servers", ms(imported), ms(listed), f"{listed / imported:.2f}"]],
    )


async def first_list(entry):
    start = time.perf_counter()
    with open(os.devnull, "w") as quiet:
        async with Client(stdio_client(StdioServerParameters(**entry), quiet)) as client:
            assert (await client.list_tools()).tools
            return time.perf_counter() - start


async def measure(entry, name, arguments):
    start = time.perf_counter()
    with open(os.devnull, "w") as quiet:
        async with Client(stdio_client(StdioServerParameters(**entry), quiet)) as client:
            await client.list_tools()
            started = time.perf_counter() - start
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            calls = [await awaited_seconds(client.call_tool(name, arguments)) for _ in range(100)]
    return started, median(calls)


def rule_check():
    """What reading Claude Code's rules adds to a start, for 1,000 skills and 600 tools."""

    def check():
        servers = Table(home / ".claude.json", ("mcpServers",), None)
        rules = Rules(CLIENTS["claude-code"], Place(home, {"HOME": str(home)}), servers, "palette")
        for server in map(str, range(20)):
            rules.on_server(server, {})
            for tool in range(30):
                rules.on_tool(server, {}, f"tool_{tool}")

    with TemporaryDirectory() as folder:
        home = Path(folder)
        for number in range(1000):
            header = f"description: >\n  Task {number}.\nallowed-tools:\n  - Bash(job{number}:*)"
            write(
                home / f".claude/skills/{number}/SKILL.md", f"---\n{header}\n---\n{'Do. ' * 1000}"
            )
        table(["the check of rules", "at each start"], [["1,000 skills", ms(seconds(check))]])
