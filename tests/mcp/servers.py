"""Entries for the test servers, and a client of the gateway."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters, stdio_client

from palette import ToolRuntime
from palette.gateway.server.gateway import Gateway, Options
from palette.mcp.in_process import run_in_process
from tests.helpers import ROOT, wait_until

HERE = Path(__file__).parent


def shop(folder, **env):
    env = {"JOURNAL": str(folder / "journal"), **env}
    return {"command": sys.executable, "args": [str(HERE / "shop.py")], "env": env}


def rough(*faults, **env):
    return {"command": sys.executable, "args": [str(HERE / "rough.py"), *faults], "env": env}


def journal(folder):
    return (folder / "journal").read_text().split() if (folder / "journal").exists() else []


def config_file(folder, **servers):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return folder / "mcp.json"


@contextmanager
def listening(port, command, **env):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def http_shop(folder, port, **env):
    command = [sys.executable, HERE / "shop.py", str(port)]
    return listening(port, command, JOURNAL=str(folder / "journal"), **env)


def serve_entry(*arguments):
    arguments = ["-m", "palette", "serve", *map(str, arguments)]
    return {"command": sys.executable, "args": arguments, "env": {"PYTHONPATH": str(ROOT)}}


@asynccontextmanager
async def gateway(config, *options, **client):
    """Its stderr goes to `stderr` beside the config."""
    parameters = StdioServerParameters(**serve_entry("--mcp-config", config, *options))
    with (config.parent / "stderr").open("w") as errlog:
        async with Client(stdio_client(parameters, errlog), cache=None, **client) as connected:
            yield connected


@asynccontextmanager
async def in_process(config, idle_seconds=None, settings=None, **client):
    """The gateway without a process of its own, which would take a second to start."""
    ours = Gateway(ToolRuntime(), Options(config, settings, wait=60, idle_seconds=idle_seconds))
    async with (
        ours.running(),
        Client(run_in_process(ours.server), cache=None, **client) as connected,
    ):
        yield connected


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


async def call(client, name, progress_callback=None, **arguments):
    wrapped = {"name": name, "arguments": arguments}
    return await client.call_tool("tool_call", wrapped, progress_callback=progress_callback)


async def search(client, query):
    return (await client.call_tool("tool_search", {"query": query})).content[0].text


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
