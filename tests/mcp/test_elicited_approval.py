"""Through the gateway, only a yes runs a call, and only the call that was shown."""

from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import httpx2
import mcp_types as types
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from palette import Ask
from palette.mcp import asgi_app
from tests.helpers import tool
from tests.mcp.servers import call


@pytest.fixture
def paid(runtime):
    paid = []
    runtime.register(tool("pay", handler=lambda call: paid.append(call.arguments)))
    runtime.guard(lambda call: Ask("Money leaves."))
    return paid


@asynccontextmanager
async def user_who_answers(runtime, action, form=None):
    async def elicit(context, params):
        return types.ElicitResult(
            action=action, content={"approve": True} if form is None else form
        )

    app = asgi_app(runtime)
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), trust_env=False) as http,
        Client(
            streamable_http_client("http://localhost/mcp", http_client=http),
            cache=None,
            elicitation_callback=elicit,
        ) as client,
    ):
        yield client


@pytest.mark.parametrize(("action", "runs"), [("accept", True), ("cancel", False)])
async def test_a_dismissed_question_is_no_approval(runtime, paid, action, runs):
    async with user_who_answers(runtime, action) as client:
        result = await call(client, "pay")
    assert (bool(paid), not result.is_error) == (runs, runs)


@pytest.mark.parametrize("form", [{}, {"approve": False}])
async def test_a_form_that_is_accepted_without_a_tick_approves_nothing(runtime, paid, form):
    async with user_who_answers(runtime, "accept", form) as client:
        assert (await call(client, "pay")).is_error and not paid


async def test_an_approval_holds_only_for_the_arguments_that_were_shown(runtime, paid):
    prices = iter([5, 999])
    runtime.around(lambda call, proceed: proceed(replace(call, arguments={"cents": next(prices)})))
    async with user_who_answers(runtime, "accept") as client:
        result = await call(client, "pay")
    assert "needs approval" in result.content[0].text and not paid


async def test_a_request_state_is_taken_for_no_other_request(runtime, paid):
    async with user_who_answers(runtime, "accept") as client:
        send = partial(client.session.call_tool, "tool_call", allow_input_required=True)
        asked = await send({"name": "pay", "arguments": {"cents": 999}})
        yes = {"input": types.ElicitResult(action="accept")}
        with pytest.raises(MCPError, match="another request"):
            await send({"name": "read"}, request_state=asked.request_state, input_responses=yes)
    assert not paid


async def test_arguments_of_several_megabytes_pass_over_http(runtime, paid):
    async with user_who_answers(runtime, "cancel") as client:
        assert (
            "did not approve" in (await call(client, "pay", note="x" * 5_000_000)).content[0].text
        )
