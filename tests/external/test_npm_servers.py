"""The reference servers from npm, whose commands must be on PATH."""

import shutil

import pytest

from palette import ToolRuntime
from palette.mcp import connect
from tests.mcp.servers import call, config_file, free_port, gateway, listed, listening, search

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
