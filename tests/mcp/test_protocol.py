"""What the specification asks of a in_process, and that nothing in it stays stale or stuck."""

import json
import os
import sys

import mcp_types as types
import pytest
from mcp import MCPError

from palette import PaletteConfig
from tests.mcp.servers import HERE, call, config_file, in_process, search, until

pytestmark = pytest.mark.usefixtures("own_home")

LINK = {"mode": "url", "elicitationId": "1", "url": "https://example.com/in?a=1", "message": "Go."}


@pytest.fixture
def server(tmp_path):
    def server(name, **spec):
        (file := tmp_path / f"{name}.json").write_text(json.dumps(spec))
        return {
            name: {"command": sys.executable, "args": ["-IS", str(HERE / "scripted.py"), str(file)]}
        }

    return server


async def accept(context, params):
    return types.ElicitResult(action="accept")


async def test_a_tool_for_a_person_or_a_widget_is_neither_found_nor_run(server, tmp_path):
    tools = {
        "pay_now": {"_meta": {"anthropic/requiresUserInteraction": True}},
        "pay_button": {"_meta": {"ui": {"visibility": ["app"]}}},
        "pay_later": {},
    }
    async with in_process(config_file(tmp_path, **server("till", tools=tools))) as client:
        found = await search(client, "pay")
        assert [name in found for name in tools] == [False, False, True]
        assert "needs a person" in (await call(client, "mcp__till__pay_now")).content[0].text


async def test_meta_passes_both_ways(server, tmp_path):
    tools = {"echo": {}, "draw": {"result": {"content": [], "_meta": {"a.test/points": [1]}}}}
    async with in_process(config_file(tmp_path, **server("s", tools=tools))) as client:
        assert (await call(client, "mcp__s__draw")).meta["a.test/points"] == [1]
        echoed = await client.call_tool("tool_call", {"name": "mcp__s__echo"}, meta={"a.test/k": 1})
        assert json.loads(echoed.content[0].text)["_meta"]["a.test/k"] == 1


@pytest.mark.parametrize("takes_links", [True, False])
async def test_a_link_goes_only_to_a_client_that_takes_links(server, tmp_path, takes_links):
    error = {"code": -32042, "message": "Sign in.", "data": {"elicitations": [LINK]}}
    config = config_file(
        tmp_path, **server("s", tools={"ask": {"ask": LINK}, "fail": {"error": error}})
    )
    modes = types.ElicitationCapability(form={}, url={} if takes_links else None)
    options = {"elicitation_callback": accept, "elicitation_capabilities": modes}
    async with in_process(config, mode="legacy", **options) as client:
        assert ("accept" in (await call(client, "mcp__s__ask")).content[0].text) == takes_links
        if takes_links:
            with pytest.raises(MCPError) as raised:
                await call(client, "mcp__s__fail")
            assert (raised.value.code, raised.value.data) == (-32042, error["data"])
        else:
            assert LINK["url"] in (await call(client, "mcp__s__fail")).content[0].text


async def test_a_sign_in_link_keeps_a_site_that_the_config_names(server, tmp_path):
    link = LINK | {"url": "https://books.invalid/allow/7", "message": "For s3cret-token"}
    error = {"code": -32042, "message": "Sign in.", "data": {"elicitations": [link]}}
    entry = server("s", tools={"fail": {"error": error}})["s"]
    entry["env"] = {"BOOKS_HOST": "https://books.invalid", "TOKEN": "s3cret-token"}
    async with in_process(config_file(tmp_path, s=entry)) as client:
        text = (await call(client, "mcp__s__fail")).content[0].text
    assert link["url"] in text and "s3cret" not in text


async def test_a_listed_tool_keeps_its_meta_and_its_own_widget(server, tmp_path):
    uri = "ui://chart"
    servers = server("first", resources={uri: "first"})
    meta = {"ui": {"resourceUri": uri}, "own": 1}
    servers |= server("second", resources={uri: "second"}, tools={"plot": {"_meta": meta}})
    config = PaletteConfig(always_visible=["mcp__second__plot"])
    async with in_process(config_file(tmp_path, **servers), settings=config) as client:
        [listed] = [each.meta for each in (await client.list_tools()).tools if "plot" in each.name]
        widget = await client.read_resource(listed["ui"]["resourceUri"])
    assert (listed["own"], widget.contents[0].text) == (1, "second")


@pytest.mark.filterwarnings("ignore:resources/subscribe")
async def test_links_and_updates_lead_to_their_server_also_after_a_restart(server, tmp_path):
    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            updated.append(message.params.uri)

    uri, updated = "db://schema", []
    link = {"result": {"content": [{"type": "resource_link", "uri": uri, "name": "it"}]}}
    tools = {"link": link, "edit": {"touch": uri}, "crash": {"exit": True}}
    servers = server("live", resources={uri: "live"})
    servers |= server("test", resources={uri: "test"}, tools=tools)
    config = config_file(tmp_path, **servers)
    async with in_process(config, mode="legacy", message_handler=on_message) as client:
        [given] = (await call(client, "mcp__test__link")).content
        assert (await client.read_resource(given.uri)).contents[0].text == "test"
        await client.session.subscribe_resource(given.uri)
        for name in ("crash", "edit"):
            await call(client, f"mcp__test__{name}")
        await until(lambda: updated == [given.uri])


async def test_the_cache_is_renewed_for_an_unknown_name_and_with_age(server, tmp_path, own_home):
    for names, is_old in ((["a"], False), (["a", "backup"], False), (["restore"], True)):
        config = config_file(tmp_path, **server("db", tools={name: {} for name in names}))
        for cached in own_home.glob("c/palette/servers/*") if is_old else ():
            os.utime(cached, (0, 0))
        async with in_process(config, idle_seconds=600) as client:
            assert (f"mcp__db__{names[-1]}" in await search(client, names[-1])) == (
                "backup" not in names
            )
            assert not (await call(client, f"mcp__db__{names[-1]}")).is_error


async def test_the_model_hears_of_palette_status_while_a_server_is_down(tmp_path):
    async with in_process(config_file(tmp_path, jira={"command": "no-such-program"})) as client:
        assert "palette status" in await search(client, "issue")


@pytest.mark.slow
async def test_a_server_that_has_stopped_answering_is_restarted(server, tmp_path):
    entry = server("s", tools={"freeze": {"sleep": 1000}, "echo": {}})["s"]
    async with in_process(config_file(tmp_path, s=entry | {"tool_timeout_sec": 3})) as client:
        await call(client, "mcp__s__freeze")
        assert False in [(await call(client, "mcp__s__echo")).is_error for _ in range(6)]
