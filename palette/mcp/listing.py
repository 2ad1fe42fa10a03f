"""Reads a server's list of tools. A bad entry costs only itself."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp import Client
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from palette.files import problems

MAX_TOOLS = 100_000
MAX_PAGES = 10_000

_ESSENTIAL = ("name", "description", "inputSchema")


async def list_tools(client: Client, warn: Callable[[str], None]) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:
        if len(cursors) >= MAX_PAGES or len(tools) >= MAX_TOOLS:
            warn(f"its list has no end, so only {len(tools):,} tools were read")
            break
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            tools.setdefault(tool.name, tool)
        cursor = page.next_cursor
    return [*tools.values()]


def mend_page(page: dict[str, Any], version: str, warn: Callable[[str], None]) -> None:
    """The SDK would refuse the whole page for one entry that breaks the protocol's rules."""
    kept = []
    for entry in page["tools"]:
        if not isinstance(entry, dict):
            continue
        if isinstance(schema := entry.get("inputSchema") or {}, dict):
            entry["inputSchema"] = {"type": "object", **schema}
        for form in (entry, {key: entry[key] for key in _ESSENTIAL if key in entry}):
            try:
                validate_server_result("tools/list", version, {**page, "tools": [form]})
            except ValidationError as error:
                reason = problems(error).replace("tools.0.", "")
            else:
                kept.append(form)
                break
        else:
            warn(f"left out the tool {entry.get('name')!r:.80}: {reason}")
    page["tools"] = kept
