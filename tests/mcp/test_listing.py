"""Long lists, lists that expire, and the cache of a list."""

import asyncio

import mcp_types as types
import pytest
from mcp.server import Server

from palette.mcp import connect
from palette.mcp.client.cache import OfferCache, note_new_sign_in
from palette.mcp.client.listing import Offer
from palette.mcp.config import read_servers


def listed(*names):
    return [types.Tool(name=name, input_schema={"type": "object"}) for name in names]


async def test_long_pages_lose_no_tool_and_keep_the_servers_own_cursor(runtime):
    async def list_tools(context, params):
        cursors.append(cursor := params and params.cursor)
        tools = listed(*(f"{cursor or 'first'}_{number}" for number in range(250)))
        return types.ListToolsResult(tools=tools, next_cursor=None if cursor else "second")

    cursors, before = [], len(runtime.tools())
    async with connect(runtime, {"db": Server("db", on_list_tools=list_tools)}):
        assert len(runtime.tools()) == before + 500
    assert cursors == [None, "second"]


async def test_an_expired_list_is_read_again_at_a_search_and_not_before(runtime, load, agent):
    async def list_tools(context, params):
        names.append(f"tool{len(names)}")
        return types.ListToolsResult(tools=listed(*names), ttl_ms=1)

    names, palette = [], load()
    async with connect(runtime, {"db": Server("db", on_list_tools=list_tools)}):
        await asyncio.sleep(1.2)
        assert names == ["tool0"]
        palette.search(agent, "anything")
        async with asyncio.timeout(30):
            while not runtime.get("mcp__db__tool1"):
                await asyncio.sleep(0.01)


@pytest.mark.usefixtures("own_home")
def test_another_sign_in_does_not_get_the_cached_list():
    [entry] = read_servers({"db": {"url": "http://localhost/mcp"}}).values()
    OfferCache(entry).write(Offer(tools=listed("private")))
    assert OfferCache(entry).read()
    note_new_sign_in()
    assert OfferCache(entry).read() is None


async def test_a_list_that_becomes_empty_removes_the_tools(runtime):
    async def list_tools(context, params):
        return types.ListToolsResult(tools=listed(*(lists.pop() if lists else ())), ttl_ms=1)

    async def call_tool(context, params):
        return types.CallToolResult(content=[])

    lists, server = [["only"]], Server("db", on_list_tools=list_tools, on_call_tool=call_tool)
    async with connect(runtime, {"db": server}), asyncio.timeout(10):
        while runtime.get("mcp__db__only"):
            await runtime.execute("mcp__db__only")
            await asyncio.sleep(0.1)
    assert not lists
