"""What servers offer beside tools, between clients and servers of both eras."""

import asyncio
import sys

import mcp_types as types
import pytest
from mcp import Client, MCPError

from tests.helpers import free_port
from tests.mcp.servers import HERE, call, config_file, gateway, listening, serve_entry

pytestmark = pytest.mark.slow

MODES = ["auto", "legacy"]
SERVERS = {
    era: {"command": sys.executable, "args": [str(HERE / "desk.py"), era, era]}
    for era in ("new", "old")
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    config, port = config_file(tmp_path_factory.mktemp("relay"), **SERVERS), free_port()
    entry = serve_entry("--mcp-config", config, "--wait", 60, "--http", f"127.0.0.1:{port}")
    with listening(port, [entry["command"], *entry["args"]]) as address:
        yield f"{address}/mcp"


def answering(word, asked):
    async def answer(context, params):
        asked.append(params.message)
        await asyncio.sleep(0.05)
        return types.ElicitResult(action="accept", content={"word": word})

    return answer


async def ask(client, server, topic):
    return (await call(client, f"mcp__{server}__ask", topic=topic)).content[0].text


async def read(client, uri):
    return (await client.read_resource(uri)).contents[0].text


@pytest.mark.parametrize("mode", MODES)
async def test_a_prompt_is_named_after_its_server(url, mode):
    async with Client(url, mode=mode) as client:
        names = [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert names == ["new__greet", "old__greet"]
        for server in SERVERS:
            prompt = await client.get_prompt(f"{server}__greet", {"who": "Ann"})
            assert prompt.messages[0].content.text == f"{server} greets Ann"
            ref = types.PromptReference(name=f"{server}__greet")
            completed = await client.complete(ref, {"name": "who", "value": "A"})
            assert completed.completion.values == [f"A{server}"]
        with pytest.raises(MCPError, match="Unknown prompt 'greet'"):
            await client.get_prompt("greet")


@pytest.mark.parametrize("mode", MODES)
async def test_two_servers_resources_of_one_uri_are_both_reached(url, mode):
    async with Client(url, mode=mode) as client:
        resources = (await client.list_resources()).resources
        assert [each.name for each in resources] == [*SERVERS]
        for each in resources:
            (content,) = (await client.read_resource(each.uri)).contents
            assert (content.uri, content.text) == (each.uri, f"{each.name} has desk://readme")


@pytest.mark.parametrize("mode", MODES)
async def test_templates_and_links_lead_to_their_server(url, mode):
    async with Client(url, mode=mode) as client:
        templates = (await client.list_resource_templates()).resource_templates
        assert [each.uri_template for each in templates] == [
            "desk://new/{page}",
            "desk://old/{page}",
        ]
        for server in SERVERS:
            assert await read(client, f"desk://{server}/7") == f"{server} has desk://{server}/7"
            (link,) = (await call(client, f"mcp__{server}__link")).content
            assert await read(client, link.uri) == f"{server} has {link.uri}"
        with pytest.raises(MCPError, match="No server has this resource"):
            await read(client, "desk://other/7")


@pytest.mark.parametrize("mode", MODES)
async def test_a_question_reaches_a_client_on_stdio(tmp_path, mode):
    config, answer = config_file(tmp_path, **SERVERS), answering("blue", asked := [])
    async with gateway(config, "--wait", 60, mode=mode, elicitation_callback=answer) as client:
        assert [await ask(client, server, server) for server in SERVERS] == ["blue", "blue"]
    assert asked == [*SERVERS]


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("modes", [MODES, ["auto", "auto"], ["legacy", "legacy"]], ids="-".join)
async def test_clients_over_http_get_only_their_own_questions(url, server, modes):
    async def visit(name, mode):
        answer = answering(name, asked := [])
        async with Client(url, mode=mode, elicitation_callback=answer) as client:
            answers = await asyncio.gather(*(ask(client, server, name) for _ in range(2)))
        assert asked == answers == [name, name]

    await asyncio.gather(*map(visit, ["ann", "bob"], modes))


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("mode", MODES)
async def test_a_question_for_a_client_that_cannot_answer_goes_to_no_other_client(
    url, server, mode
):
    answer = answering("ann", asked := [])
    async with (
        Client(url, mode=mode, elicitation_callback=answer) as ann,
        Client(url, mode=mode) as bob,
    ):
        answers = await asyncio.gather(ask(bob, server, "bob"), ask(ann, server, "ann"))
    assert answers[0] == "cancel"
    assert "bob" not in asked
    if server == "new":  # an older server does not say whose question it is
        assert answers[1] == "ann"


async def test_one_clients_open_question_does_not_cost_another_its_logs(url):
    is_asked, may_answer, logs = asyncio.Event(), asyncio.Event(), asyncio.Queue()

    async def hesitate(context, params):
        is_asked.set()
        await may_answer.wait()
        return types.ElicitResult(action="decline")

    async with (
        Client(url, elicitation_callback=hesitate) as ann,
        Client(url, logging_callback=logs.put, log_level="info") as bob,
        asyncio.timeout(20),
    ):
        asking = asyncio.create_task(ask(ann, "new", "ann"))
        await is_asked.wait()
        await call(bob, "mcp__new__link")
        assert (await logs.get()).data == "new links"
        may_answer.set()
        assert await asking == "decline"
