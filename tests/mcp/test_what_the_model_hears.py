"""With `connect`, the model gets a server's instructions, and hears of its outages."""

import json
import sys

import pytest
from mcp.server import MCPServer

from palette import Session
from palette.mcp import connect
from tests.providers.formats import FORMATS

CLOCK = """
from mcp.server import MCPServer
server = MCPServer("clock")
server.tool("now")(lambda: "noon")
server.run()
"""


def books():
    server = MCPServer("books", instructions="Every amount is in cents.")
    for name in ("post", "void"):
        server.tool(name)(lambda: "done")
    return server


@pytest.mark.parametrize("format", FORMATS)
async def test_a_servers_instructions_come_once_with_its_first_tool(runtime, load, agent, format):
    async with connect(runtime, {"books": books()}):
        talk = format(palette := load(), agent)
        assert "in cents" not in json.dumps(talk.request())
        await talk.search("void")
        talk.tools = format.tools_class(
            palette, runtime.agents.create("b"), state=talk.tools.state()
        )
        await talk.search("post")
        assert json.dumps(talk.request()).count("in cents") == 1


@pytest.fixture
def fax(tmp_path):
    return {"mcpServers": {"fax": {"command": str(tmp_path / "not-installed")}}}


@pytest.mark.parametrize("format", FORMATS)
async def test_a_search_or_the_next_result_says_that_a_server_is_down(
    runtime, load, agent, fax, format
):
    async with connect(runtime, fax):
        talk = format(load(), agent)
        told = await talk.search(query="send a fax or an email") + await talk.call("read")
    assert told.count("not running at present: fax") == 1


@pytest.mark.parametrize(
    "rule", [{"deny": ["fax"]}, {"allow": ["read"]}, {"deny": lambda t: t.group == "fax"}, None]
)
async def test_no_agent_hears_of_a_server_that_it_may_not_use(runtime, load, agent, fax, rule):
    if rule:
        runtime.restrict(agent, **rule)
    async with connect(runtime, fax, scope=None if rule else runtime.agents.create("other")):
        assert "fax" not in load().search(agent, "email").text


@pytest.mark.slow
async def test_always_load_is_followed_for_its_scope_and_under_restrictions(runtime, load, family):
    parent, owner, sibling = family
    entry = {"command": sys.executable, "args": ["-c", CLOCK]}
    palette = load()
    async with (
        connect(runtime, {"mcpServers": {"clock": entry | {"alwaysLoad": True}}}, scope=owner),
        connect(runtime, {"mcpServers": {"clock": entry}}, scope=sibling),
    ):
        runtime.restrict(child := runtime.agents.create("child", owner), deny=["clock"])
        lists = [Session(palette, each).schemas() for each in (owner, sibling, child, parent)]
        assert ["mcp__clock__now" in str(each) for each in lists] == [True, False, False, False]
        assert (await owner.execute("mcp__clock__now")).text == "noon"
