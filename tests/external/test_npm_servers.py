"""The reference servers from npm, whose commands must be on PATH."""

import asyncio
import shutil
from functools import partial

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from palette import ToolRuntime
from palette.mcp import connect
from tests.helpers import free_port
from tests.mcp.servers import call, config_file, gateway, listed, listening, search

pytestmark = pytest.mark.external


def command(name):
    found = shutil.which(f"mcp-server-{name}")
    assert found, f"Install @modelcontextprotocol/server-{name}, as .ci/run does."
    return found


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_finds_and_calls_their_tools(tmp_path, mode):
    (note := tmp_path / "note.txt").write_text("hello")
    config = config_file(
        tmp_path,
        files={"command": command("filesystem"), "args": [str(tmp_path)]},
        memory={"command": command("memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "m")}},
        all={"command": command("everything")},
    )
    reports = []

    async def on_progress(*report):
        reports.append(report)

    async with gateway(config, "--wait", "60", mode=mode) as client:
        assert [*await listed(client)] == ["tool_search", "tool_call", "tool_read"]
        assert "mcp__files__read_text_file" in await search(client, "read a text file")
        read = await call(client, "mcp__files__read_text_file", path=str(note))
        assert "mcp__memory__create_entities" in await search(client, "add to knowledge graph")
        entity = {"name": "Rome", "entityType": "city", "observations": []}
        await call(client, "mcp__memory__create_entities", entities=[entity])
        graph = await call(client, "mcp__memory__read_graph")
        assert "mcp__all__get-tiny-image" in await search(client, "small image")
        image = await call(client, "mcp__all__get-tiny-image")
        name = "mcp__all__trigger-long-running-operation"
        await call(client, name, on_progress, duration=0.3, steps=3)
    assert read.content[0].text == "hello"
    assert graph.structured_content["entities"] == [entity]
    assert "image" in [part.type for part in image.content]
    assert [report[:2] for report in reports] == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(("kind", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_both_http_transports_work(kind, path):
    port = free_port()
    with listening(port, [command("everything"), kind], PORT=str(port)) as url:
        config = {"mcpServers": {"all": {"type": kind, "url": f"{url}/{path}"}}}
        async with connect(runtime := ToolRuntime(), config):
            assert "hi" in (await runtime.execute("mcp__all__echo", {"message": "hi"})).text


class User:
    """A client that has roots, answers questions and keeps what it is told."""

    def __init__(self, folder):
        self.folder, self.questions, self.logs = folder, [], asyncio.Queue()
        self.options = {
            "list_roots_callback": self._roots,
            "elicitation_callback": self._answer,
            "logging_callback": self.logs.put,
            "log_level": "debug",
        }

    async def _roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=self.folder.as_uri(), name="work")])

    async def _answer(self, context, params):
        self.questions.append((params.message, params.requested_schema))
        return types.ElicitResult(action="accept", content={"name": "Ann"})


async def tour(client, user, use, prefix):
    """What a user sees of server-everything. `use` calls a tool, and `prefix` starts a prompt."""
    prompts = (await client.list_prompts()).prompts
    resources = (await client.list_resources()).resources
    templates = (await client.list_resource_templates()).resource_templates
    links = (await use("get-resource-links", count=2)).content[1:]
    made = await use("gzip-file-as-resource", name="a.gz", data="data:text/plain,hello")
    prompt = types.PromptReference(name=f"{prefix}completable-prompt")
    template = types.ResourceTemplateReference(uri=templates[0].uri_template)
    completions = [
        await client.complete(prompt, {"name": "name", "value": ""}, {"department": "Sales"}),
        await client.complete(template, {"name": "resourceId", "value": "1"}),
    ]
    return {
        "prompts": [p.model_copy(update={"name": p.name.removeprefix(prefix)}) for p in prompts],
        "prompt": (await client.get_prompt(f"{prefix}args-prompt", {"city": "Rome"})).messages,
        "resources": resources,
        "contents": [(await client.read_resource(each.uri)).contents for each in resources],
        "templates": templates,
        "links": links,
        "linked": [(await client.read_resource(each.uri)).contents[0].uri for each in links],
        "made": (await client.read_resource(made.content[0].uri)).contents,
        "completions": [each.completion.values for each in completions],
        "roots": (await use("get-roots-list")).content,
        "answer": (await use("trigger-elicitation-request")).content,
        "questions": user.questions,
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_server_everything_offers_what_it_offers_directly(tmp_path, mode):
    entry, user = {"command": command("everything")}, User(tmp_path)
    async with Client(StdioServerParameters(**entry), cache=None, **user.options) as client:
        await user.logs.get()  # it has read the roots
        tools, instructions = await listed(client), client.instructions
        direct = await tour(client, user, lambda tool, **given: client.call_tool(tool, given), "")
    assert all(direct.values())
    assert user.folder.as_uri() in direct["roots"][0].text

    config, user = config_file(tmp_path, all=entry), User(tmp_path)
    async with gateway(config, "--wait", "60", mode=mode, **user.options) as client:
        for name, tool in tools.items():
            assert tool.description[:40] in await search(client, f"mcp__all__{name}")
        assert instructions.strip() in await search(client, "echo")

        def use(tool, **given):
            return client.call_tool("tool_call", {"name": f"mcp__all__{tool}", "arguments": given})

        assert await tour(client, user, use, "all__") == direct
        await use("toggle-simulated-logging")
        async with asyncio.timeout(10):
            while "level" not in str((await user.logs.get()).data):
                pass


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_server_filesystem_may_read_the_clients_roots_and_no_more(tmp_path, mode):
    (work := tmp_path / "work").mkdir()
    (work / "note.txt").write_text("hello")
    config = config_file(tmp_path, files={"command": command("filesystem")})
    async with gateway(config, "--wait", "60", mode=mode, **User(work).options) as client:
        read = partial(call, client, "mcp__files__read_text_file")
        assert (await read(path=str(work / "note.txt"))).content[0].text == "hello"
        assert "Access denied" in (await read(path=str(config))).content[0].text
