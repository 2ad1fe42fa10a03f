"""Reads a server's lists of tools, prompts and resources. Invalid entries are skipped."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import anyio
import mcp_types as types
from mcp import Client, MCPError
from mcp_types.methods import validate_server_result
from pydantic import BaseModel, ValidationError

from palette.files import problems

MAX_TOOLS = 100_000
MAX_PAGES = 10_000

_MORE_SECONDS = 5
_ESSENTIAL = ("name", "description", "inputSchema")


class Offer(BaseModel):
    """Everything that a server lists. `OfferCache` stores it on disk."""

    version: Literal[1] = 1
    tools: list[types.Tool] = []
    prompts: list[types.Prompt] = []
    resources: list[types.Resource] = []
    templates: list[types.ResourceTemplate] = []
    instructions: str | None = None
    completes: bool = False
    ttl_ms: int = 0


async def read_offer(client: Client, warn: Callable[[str], None], whole: bool) -> Offer:
    """Read the tools. With `whole`, also read prompts and resources, whose failure is ignored."""
    can = client.server_capabilities
    offer = Offer(instructions=client.instructions, completes=can.completions is not None)

    async def read(list_page: Callable[..., Any], key: str, identity: str) -> list[Any]:
        items: dict[str, Any] = {}
        cursors: set[str | None] = set()
        cursor = None
        while cursor not in cursors:
            if len(cursors) >= MAX_PAGES or len(items) >= MAX_TOOLS:
                warn(f"its list has no end, so only {len(items):,} {key} were read")
                break
            cursors.add(cursor)
            page = await list_page(cursor=cursor)
            for item in getattr(page, key):
                items.setdefault(getattr(item, identity), item)
            cursor = page.next_cursor
            offer.ttl_ms = min(filter(None, [offer.ttl_ms, page.ttl_ms]), default=0)
        return [*items.values()]

    async def read_more(offered: object, *how: Any) -> list[Any]:
        with suppress(MCPError, ValidationError), anyio.move_on_after(_MORE_SECONDS):
            return await read(*how) if whole and offered is not None else []
        return []

    if can.tools is not None:
        offer.tools = await read(client.list_tools, "tools", "name")
    offer.prompts, offer.resources, offer.templates = await asyncio.gather(
        read_more(can.prompts, client.list_prompts, "prompts", "name"),
        read_more(can.resources, client.list_resources, "resources", "uri"),
        read_more(
            can.resources, client.list_resource_templates, "resource_templates", "uri_template"
        ),
    )
    return offer


def repair_page(page: dict[str, Any], version: str, warn: Callable[[str], None]) -> None:
    """Repair or drop a page's invalid tools, as the SDK rejects the whole page for one of them."""
    kept = []
    for entry in page["tools"]:
        if not isinstance(entry, dict):
            continue
        if isinstance(schema := entry.get("inputSchema") or {}, dict):
            entry["inputSchema"] = {"type": "object", **schema}
            if schema.get("properties") == []:  # how PHP writes an empty object
                entry["inputSchema"]["properties"] = {}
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
