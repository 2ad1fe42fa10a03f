"""Server objects as entries, and with them an API's operations as tools."""

import json
import shutil
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest
from fastmcp import FastMCP
from mcp.server import MCPServer

from palette import Palette, ToolRuntime
from palette.mcp import connect


@pytest.mark.parametrize("kind", [MCPServer, FastMCP])
async def test_a_server_object_runs_within_its_lifespan_in_a_scope(kind, runtime, agent):
    @asynccontextmanager
    async def lifespan(server):
        events.append("started")
        try:
            yield {}
        finally:
            events.append("ended")

    def double(number: int) -> int:
        return 2 * number

    events, server = [], kind("maths", lifespan=lifespan)
    server.tool()(double)
    async with connect(runtime, {"maths": server}, scope=agent):
        assert (await agent.execute("mcp__maths__double", {"number": 21})).text == "42"
        assert runtime.get("mcp__maths__double") is None
    assert events == ["started", "ended"]


async def test_auth_for_a_server_object_is_refused_and_not_ignored(runtime):
    with pytest.raises(ValueError, match="credentials in its HTTP client"):
        async with connect(runtime, {"mcpServers": {"a": MCPServer("a")}}, auth={"a": dict}):
            pass


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([self.path, self.headers["Authorization"]]).encode())

    def log_message(self, *arguments):
        pass


@pytest.mark.external
@pytest.mark.timeout(400)
async def test_githubs_openapi_document_serves_two_tenants_with_their_own_tokens():
    modules = Path(shutil.which("mcp-server-memory")).parent.parent
    document = json.loads((modules / "@octokit/openapi/generated/api.github.com.json").read_bytes())
    document["paths"] = {
        p: each for p, each in document["paths"].items() if p.startswith("/repos/")
    }
    runtime = ToolRuntime()
    async with AsyncExitStack() as stack:
        api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Api))
        threading.Thread(target=api.serve_forever, daemon=True).start()
        stack.callback(api.shutdown)
        palette = stack.enter_context(Palette(runtime))
        for id in ("acme", "globex"):
            url, headers = f"http://127.0.0.1:{api.server_port}", {"Authorization": id}
            client = httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False)
            server = FastMCP.from_openapi(document, client, validate_output=False)
            scope = runtime.agents.create(id)
            await stack.enter_async_context(connect(runtime, {"gh": server}, scope=scope, wait=200))
        for id in ("acme", "globex"):
            user = runtime.agents.create(f"{id}-user", id)
            assert len(palette.hidden(user)) > 300
            name = palette.search(user, "latest release").newly_unlocked[0]
            result = await user.execute(name, {"owner": "o", "repo": "r"})
            assert f'"/repos/o/r/releases/latest","{id}"' in result.text.replace(" ", "")
