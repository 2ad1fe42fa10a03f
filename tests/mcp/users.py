"""A home and a project of its own, with each client's config."""

import asyncio
import json
import re
import sys
import tomllib
from pathlib import Path

from palette import ToolRuntime
from palette.files import parse_jsonc
from palette.mcp import connect
from tests.helpers import sees
from tests.mcp.servers import rough

SECRET = "hunter2-s3cret"
CONFIGS = {
    "claude-code": ("~/.claude.json", "mcpServers"),
    "claude-desktop": ("~/.config/Claude/claude_desktop_config.json", "mcpServers"),
    "codex": ("~/.codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "gemini": ("~/.gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.jsonc", "mcp"),
}
JSON = """// Mine
{
    "theme": "dark", /* for now */
    "KEY": {
        "off": {"command": "x", "enabled": false}, // too slow
        // The old one
        "old": ENTRY,
    },
    "zoom": 2
}
"""
TOML = """# Mine
theme = "dark" # for now
zoom = 2

# The old one
[mcp_servers.old]
command = COMMAND # a full path
args = [
  SCRIPT,
]

[mcp_servers.old.env]
TOKEN = "SECRET"

[mcp_servers.off]
enabled = false # too slow
"""


def write(name, content, **options):
    (path := Path(name).expanduser().absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), **options)
    return path


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else parse_jsonc)(path.read_text("utf-8-sig"))


def spelt(client, entry):
    if client != "opencode":
        return entry
    command = [entry["command"], *entry["args"]]
    return {"type": "local", "command": command, "environment": entry["env"]}


def config_of(client, **options):
    (name, key), entry = CONFIGS[client], rough(TOKEN=SECRET)
    text = TOML.replace("SECRET", SECRET) if client == "codex" else JSON.replace("KEY", key)
    values = {"ENTRY": spelt(client, entry), "COMMAND": sys.executable, "SCRIPT": entry["args"][0]}
    return write(
        name, re.sub("|".join(values), lambda m: json.dumps(values[m[0]]), text), **options
    )


def words(entry):
    return entry["command"] if "args" not in entry else [entry["command"], *entry["args"]]


def behind(entry):
    return read(Path(words(entry)[-1]))["servers"]


def offered(entry, full=False):
    async def names():
        async with connect(runtime := ToolRuntime(), words(entry)[-1]):
            return {name if full else name.rpartition("__")[2] for name in sees(runtime)}

    return asyncio.run(names())


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
