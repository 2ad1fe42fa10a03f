"""`tool_read`, and a guard's `Ask`, through the gateway."""

import sys
from contextlib import asynccontextmanager

import mcp_types as types
import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.helpers import ROOT
from tests.mcp.servers import call, config_file, gateway, listed, search, shop

pytestmark = pytest.mark.slow

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])
HOST = '''
import asyncio
from palette import Ask, ToolRuntime
from palette.code_mode import CodeMode
from palette.mcp import serve

runtime, paid = ToolRuntime(), []

@runtime.tool
def pay(amount: int) -> list[int]:
    """Pay a bill."""
    paid.append(amount)
    return paid

@runtime.tool(annotations={"readOnlyHint": True})
def payments() -> list[int]:
    """List the payments."""
    return paid

runtime.guard(lambda call: Ask("Money leaves.") if call.name == "pay" else None)
with CodeMode(runtime):
    asyncio.run(serve(runtime))
'''


@asynccontextmanager
async def host(**options):
    server = StdioServerParameters(
        command=sys.executable, args=["-c", HOST], env={"PYTHONPATH": str(ROOT)}
    )
    async with Client(server, cache=None, **options) as client:
        yield client


async def read(client, name, /, **arguments):
    return await client.call_tool("tool_read", {"name": name, "arguments": arguments})


async def test_tool_read_runs_only_what_is_marked_read_only():
    async with host() as client:
        assert (await listed(client))["tool_read"].annotations.read_only_hint
        assert "use tool_read: payments." in await search(client, "list the payments")
        assert (await read(client, "payments")).content[0].text == "[]"
        for name, arguments in [
            ("pay", {"amount": 1}),
            ("run_code", {"code": "1"}),
            ("tool_call", {"name": "pay", "arguments": {"amount": 1}}),
        ]:
            refused = await read(client, name, **arguments)
            assert refused.is_error and "Money" not in refused.content[0].text
        with pytest.raises(MCPError) as unknown:
            await client.call_tool("nothing", {})
        assert unknown.value.code == types.INVALID_PARAMS


@ERAS
async def test_an_approval_request_becomes_an_elicitation(mode):
    questions = []

    async def elicit(context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": ":5}" in params.message})

    async with host(mode=mode, elicitation_callback=elicit) as client:
        declined, accepted = [await call(client, "pay", amount=each) for each in (9, 5)]
    assert declined.is_error and accepted.content[0].text == "[5]"
    assert len(questions) == 2 and "Money leaves." in questions[0]


async def test_an_approval_request_is_denied_if_the_client_cannot_ask():
    async with host() as client:
        denied = await call(client, "pay", amount=5)
        assert denied.is_error and "cannot ask" in denied.content[0].text
        assert (await read(client, "payments")).content[0].text == "[]"


async def test_under_grow_tool_call_is_no_way_round_a_rule_for_a_listed_tool(tmp_path):
    async with gateway(config_file(tmp_path, shop=shop(tmp_path)), "--grow") as client:
        await listed(client)
        await search(client, "count goods")
        name = next(name for name in await listed(client) if name.endswith("stock_level"))
        assert (await call(client, "mcp__shop__stock_level")).is_error
        assert (await client.call_tool(name, {})).content[0].text == "7 left"
