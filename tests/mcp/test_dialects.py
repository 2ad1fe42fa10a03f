"""Configs as users have them, and results as servers send them."""

import json
import logging
import sys
import time

import mcp_types as types
import pytest

from palette import ToolRuntime
from palette.mcp import connect
from tests.helpers import free_port, sees, tool
from tests.mcp.servers import listening, rough

# `say` answers with the result that it is given, as JSON text so that any string can pass.
PARROT = """
import json, os, sys
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("say", "env", "hang")]
about = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
         "serverInfo": {"name": "parrot", "version": "1"}}
for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    if "id" not in request or params.get("name") == "hang":
        continue
    result = {"initialize": about, "tools/list": {"tools": tools}}.get(request["method"])
    if params.get("name") == "say":
        print("Working...\\n" * params["arguments"].get("noise", 0), end="")
        if line := params["arguments"].get("line"):
            print(line.replace("ID", f'"jsonrpc": "2.0", "id": {request["id"]}'), flush=True)
            continue
        result = json.loads(params["arguments"]["result"])
    if params.get("name") == "env":
        result = {"content": [], "structuredContent": dict(os.environ)}
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
HTTP_PARROT = """
import gzip, json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "parrot", "version": "1"}},
    "tools/list": {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]},
}
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        result = results.get(request["method"])
        if request["method"] == "tools/call":
            result = json.loads(request["params"]["arguments"]["result"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply})
        body = body if sys.argv[2].endswith("json") else f"data: {body}\\n\\n"
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", sys.argv[2])
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(body.encode()))
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
OLD_SSE = """
import sys, uvicorn
from mcp.server.mcpserver import MCPServer
server = MCPServer("old")
server.add_tool(lambda: "pong", name="ping")
uvicorn.run(server.sse_app(), port=int(sys.argv[1]), log_level="critical")
"""
OLD = {"command": sys.executable, "args": rough()["args"]}
LISTED = {"type": "local", "command": [sys.executable, *OLD["args"]]}
TOKEN = {"TOKEN": "abc"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


@pytest.fixture
def runtime():
    return ToolRuntime()


@pytest.fixture
def saved(tmp_path):
    def saved(name, document):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    return saved


def parrot(key="mcpServers", **fields):
    return {key: {"parrot": {"command": sys.executable, "args": ["-c", PARROT], **fields}}}


def say(runtime, noise=0, **result):
    return runtime.execute("mcp__parrot__say", {"result": json.dumps(result), "noise": noise})


def text(words):
    return [{"type": "text", "text": words}]


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (".mcp.json", {"old": OLD | {"env": {"TOKEN": "$KEY"}}}),
        (".zed/settings.json", {"context_servers": {"old": OLD | {"env": TOKEN}}}),
        (
            ".zed/settings.json",
            {
                "context_servers": {
                    "old": {"command": {"path": sys.executable, "args": OLD["args"], "env": TOKEN}}
                }
            },
        ),
        ("opencode.json", {"mcp": {"old": LISTED | {"environment": {"TOKEN": "{env:KEY}"}}}}),
        (".gemini/settings.json", {"mcpServers": {"old": OLD | {"env": {"TOKEN": "$KEY"}}}}),
        (".vscode/settings.json", {"mcp": {"servers": {"old": OLD | {"env": TOKEN}}}}),
        (
            "cline_mcp_settings.json",
            {"mcpServers": {"old": OLD | {"env": TOKEN, "transportType": "stdio", "timeout": 60}}},
        ),
        ("mcp-config.json", {"mcpServers": {"old": OLD | {"env": TOKEN, "tools": ["*"]}}}),
    ],
)
async def test_each_dialect_starts_its_server(name, document, runtime, saved, monkeypatch, caplog):
    monkeypatch.setenv("KEY", "abc")
    async with connect(runtime, saved(name, document)) as servers:
        assert (servers.names, servers.problems) == (["old"], {})
        assert "Refused for abc" in (await runtime.execute("mcp__old__fail")).text
    assert "cannot apply" not in caplog.text


async def test_a_server_gets_certificates_and_what_is_named_and_set(runtime, monkeypatch):
    passed = {"SSL_CERT_FILE": "/ca.pem", "NODE_EXTRA_CA_CERTS": "/ca.pem", "NAMED": "1"}
    for name, value in (passed | {"PRIVATE": "1"}).items():
        monkeypatch.setenv(name, value)
    async with connect(runtime, parrot("mcp_servers", env_vars=["NAMED", "NOT_SET"])):
        env = (await runtime.execute("mcp__parrot__env")).value
    assert passed.items() <= env.items() and not {"NOT_SET", "PRIVATE"} & {*env}


async def test_a_url_without_a_type_may_be_the_older_sse(runtime):
    with listening(port := free_port(), [sys.executable, "-c", OLD_SSE, str(port)]) as url:
        async with connect(runtime, {"mcpServers": {"old": {"url": f"{url}/sse"}}}):
            assert (await runtime.execute("mcp__old__ping")).text == "pong"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", ""),
        ("a.json", "\ufeff\r\n"),
        ("a.json", "// Later."),
        ("a.toml", ""),
        ("a.yaml", "\n"),
    ],
)
async def test_an_empty_file_is_called_empty(name, content, runtime, tmp_path):
    (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(ValueError, match=f"{name}: it is empty"):
        async with connect(runtime, name):
            pass


def zed(**agent):
    return {"context_servers": {"old": OLD}, "agent": agent}


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"old": OLD | {"excludeTools": ["crash"]}}},
        {"mcpServers": {"old": OLD | {"includeTools": ["whoami", "change(a)", "fail"]}}},
        {"mcpServers": {"old": OLD | {"tools": ["whoami", "change", "fail"]}}},
        {"mcpServers": {"old": OLD}, "tools": {"exclude": ["mcp_old_crash"]}},
        {"mcpServers": {"old": OLD}, "excludeTools": ["crash"]},
        {"mcp_servers": {"old": OLD | {"disabled_tools": ["crash"]}}},
        {"mcp": {"old": LISTED}, "tools": {"old_cr*": False, "old_change": True}},
        {"mcp": {"old": LISTED}, "permission": {"old_crash": "deny"}},
        zed(tool_permissions={"tools": {"mcp:old:crash": {"default": "deny"}}}),
    ],
)
async def test_a_clients_limit_on_a_tool_holds(document, runtime):
    async with connect(runtime, document):
        assert {*sees(runtime)} == {f"mcp__old__{name}" for name in ("whoami", "change", "fail")}


@pytest.mark.parametrize(
    "limit",
    [{"mcp": {"excluded": ["old"]}}, {"mcp": {"allowed": ["a"]}}, {"excludeMCPServers": ["old"]}],
)
async def test_a_clients_limit_on_a_server_holds(limit, runtime):
    async with connect(runtime, {"mcpServers": {"old": OLD}, **limit}) as servers:
        assert servers.names == []


def policy(decision, priority=0, **keys):
    pairs = {"decision": decision, "priority": priority, **keys}
    return "\n".join(["[[rule]]", *(f"{key} = {json.dumps(pairs[key])}" for key in pairs), ""])


GEMINI, POLICIES = ".gemini/settings.json", "home/.gemini/policies/mine.toml"


@pytest.mark.parametrize(
    ("config", "file", "rules"),
    [
        (".cursor/mcp.json", ".cursor/cli.json", {"permissions": {"deny": ["Mcp(*:cr*)"]}}),
        ("opencode.json", "home/opencode/opencode.json", {"permission": {"old_cr?sh": "deny"}}),
        (
            ".zed/settings.json",
            "home/zed/settings.json",
            zed(profiles={"write": {"context_servers": {"old": {"tools": {"crash": False}}}}}),
        ),
        (GEMINI, POLICIES, policy("deny", mcpName="old", toolName="crash")),
        (GEMINI, POLICIES, policy("deny", toolName=["mcp_old_crash", "mcp_other_fail", "fail"])),
        (GEMINI, POLICIES, policy("deny", mcpName="*", toolName="crash", argsPattern="hard")),
        (
            GEMINI,
            POLICIES,
            policy("allow", 9, mcpName="old", toolName=["whoami", "change", "fail"])
            + policy("allow", 9, mcpName="old", toolName="crash", modes=["yolo"])
            + policy("ask_user", 1, mcpName="old", toolName="crash"),
        ),
    ],
)
async def test_a_limit_on_a_tool_in_another_file_holds(config, file, rules, runtime, saved):
    saved(file, rules)
    keys = {
        "opencode.json": "mcp",
        "mine.json": "mcp_servers",
        ".zed/settings.json": "context_servers",
    }
    async with connect(runtime, saved(config, {keys.get(config, "mcpServers"): {"old": OLD}})):
        assert {*sees(runtime)} == {f"mcp__old__{name}" for name in ("whoami", "change", "fail")}


CLAUDE = (".mcp.json", ".claude/settings.json")
BY_NAME, BY_COMMAND = {"serverName": "Old"}, {"serverCommand": ["old", "-q"]}


@pytest.mark.parametrize(
    ("config", "file", "rules", "enabled"),
    [
        (GEMINI, "home/.gemini/mcp-server-enablement.json", {"old": {"enabled": False}}, ["far"]),
        (".mcp.json", "home/.claude.json", {"disabledMcpjsonServers": ["far"]}, ["Old"]),
        (*CLAUDE, {"deniedMcpServers": [BY_NAME]}, ["far"]),
        (*CLAUDE, {"deniedMcpServers": [BY_COMMAND, {"serverUrl": "far://*"}]}, []),
        (*CLAUDE, {"allowedMcpServers": []}, []),
        (*CLAUDE, {"allowedMcpServers": [BY_NAME]}, ["Old"]),
        (*CLAUDE, {"allowedMcpServers": [BY_NAME, {"serverCommand": ["new"]}]}, []),
    ],
)
async def test_a_limit_on_servers_in_another_file_holds(
    config, file, rules, enabled, runtime, saved
):
    saved(file, rules)
    listed = {"Old": {"command": "old", "args": ["-q"]}, "far": {"url": "far://away"}}
    async with connect(runtime, saved(config, {"mcpServers": listed}), wait=0) as servers:
        assert servers.names == enabled


async def test_claude_code_counts_a_timeout_in_milliseconds(runtime, saved):
    async with connect(runtime, saved(".mcp.json", parrot(timeout=1000))):
        start = time.monotonic()
        assert (await runtime.execute("mcp__parrot__hang")).error_code == "timeout"
        assert time.monotonic() - start > 0.9
        assert (await say(runtime, content=text("Here"))).text == "Here"


@pytest.mark.parametrize(
    ("name", "fields", "seconds"),
    [
        (".mcp.json", {}, 600),
        (".mcp.json", {"timeout": 2000}, 2),
        (".gemini/settings.json", {"timeout": 500}, 0.5),
        ("cline_mcp_settings.json", {"timeout": 2000}, 2000),
        ("mcp.json", {"timeout": 60}, 60),
        ("mcp.json", {"tool_timeout_sec": 5}, 5),
    ],
)
async def test_every_call_has_a_deadline_in_its_clients_unit(name, fields, seconds, runtime, saved):
    async with connect(runtime, saved(name, parrot(**fields))):
        assert {tool.timeout for tool in runtime.tools()} == {seconds}


async def test_the_model_gets_structured_content_once(runtime):
    rows = {"rows": ["ant", "bee", "cat"]}
    async with connect(runtime, parrot()):
        for content in (text("Found 3 rows"), text(json.dumps(rows)), [], None):
            given = {} if content is None else {"content": content}
            result = await say(runtime, structuredContent=rows, **given)
            assert result.value == rows and result.text.count("bee") == 1


@pytest.mark.parametrize(
    ("words", "value", "is_added"),
    [
        ("Found 3 rows in 12 ms", {"ids": [1, 2, 3]}, True),
        ("Listed 2 of 10", {"berlin": 0, "paris": 1}, True),
        ("The count is 3.", {"count": 3}, False),
        ("1. ant, at 2.5", {"id": 1, "name": "ant", "price": 2.5}, False),
    ],
)
async def test_a_number_in_prose_does_not_stand_for_the_data(words, value, is_added, runtime):
    async with connect(runtime, parrot()):
        result = await say(runtime, content=text(words), structuredContent=value)
    assert (result.text != words) == is_added


async def test_a_malformed_answer_is_read_or_fails_at_once(runtime):
    here = '{"type": "text", "text": "Here"}'
    lines = {
        f'Working...{{ID, "result": {{"content": [{here}]}}}}': "Here",
        '{ID, "result": {"content": [{"type": "text", "text": "a\tb"}]}}': "a\tb",
        f'{{ID, "result": {{"content": [{here}], "isError": null, "_meta": []}}}}': "Here",
        '{ID, "result": {"content": [{"type": "json", "rows": 3}]}}': '"rows":3',
        '{ID, "result": {"content": "Here"}}': "Here",
        '{ID, "result": null}': "breaks the protocol",
        '{ID, "error": {"message": "No code"}}': "No code",
        '{ID, "error": {"code": -1, "message": "Bad", "data": {"why": "Too late"}}}': "Too late",
    }
    async with connect(runtime, parrot(tool_timeout_sec=20)):
        for line, expected in lines.items():
            assert expected in (await runtime.execute("mcp__parrot__say", {"line": line})).text


async def test_half_an_emoji_is_replaced(runtime):
    async with connect(runtime, parrot()):
        assert (await say(runtime, content=text("Cut \ud83d"))).text == "Cut \ufffd"
        # It comes in many chunks, so some end within an escape.
        long = "😀 \\ud83d " * 100_000
        assert (await say(runtime, content=text(f"\ude00{long}"))).text == f"\ufffd{long}"


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_half_an_emoji_is_replaced_in_a_compressed_response(kind, runtime):
    with listening(
        port := free_port(), [sys.executable, "-c", HTTP_PARROT, str(port), kind]
    ) as url:
        async with connect(runtime, {"mcpServers": {"parrot": {"url": url, "type": "http"}}}):
            assert (await say(runtime, content=text("😀 \ud83d"))).text == "😀 \ufffd"


async def test_a_flood_on_stdout_is_a_few_log_lines_that_name_the_server(runtime, caplog):
    caplog.set_level(logging.INFO)
    async with connect(runtime, parrot()):
        assert (await say(runtime, noise=5000, content=text("Done"))).text == "Done"
    assert 0 < len(caplog.messages) <= 10 and all("parrot" in each for each in caplog.messages)


async def test_a_handler_may_return_the_sdks_own_blocks_and_results(runtime):
    blocks = [
        types.TextContent(text="A dot:"),
        types.ImageContent(data="AA==", mime_type="image/png"),
    ]
    runtime.register(tool("draw", handler=lambda _: blocks))
    failure = types.CallToolResult(content=blocks[:1], is_error=True)
    runtime.register(tool("fail", handler=lambda _: failure))
    drawn, failed = await runtime.execute("draw"), await runtime.execute("fail")
    assert [part.type for part in drawn.content] == ["text", "image"]
    assert (failed.error_code, failed.text) == ("failed", "A dot:")


async def test_a_server_that_inherits_all_variables_lacks_the_gateways_token(
    runtime, saved, monkeypatch
):
    for name in ("PALETTE_TOKEN", "OTHER"):
        monkeypatch.setenv(name, "sesame")
    origin = {"version": 1, "client": "claude-code", "file": str(saved(".mcp.json", parrot()))}
    async with connect(runtime, {"palette": origin, **parrot("servers")}):
        env = (await runtime.execute("mcp__parrot__env")).value
    assert "OTHER" in env and "PALETTE_TOKEN" not in env


@pytest.mark.parametrize(
    "document",
    [
        zed(default_profile="ask"),
        zed(tool_permissions={"default": "deny"}),
        {"mcp": {"old": LISTED}, "permission": "deny"},
    ],
)
async def test_without_a_gateway_a_denial_of_everything_holds(document, runtime):
    async with connect(runtime, document) as servers:
        assert not runtime.tools() and [*servers.withheld] == ["old"]


@pytest.mark.parametrize(
    "document",
    [
        {
            "name": "Mine",
            "mcpServers": [OLD | {"name": "old", "env": {"TOKEN": "${{ secrets.KEY }}"}}],
        },
        {
            "extensions": {
                "developer": {"type": "builtin", "enabled": True},
                "old": {"type": "stdio", "cmd": sys.executable, "args": OLD["args"], "envs": TOKEN}
                | {"available_tools": [], "timeout": 300, "bundled": None},
            }
        },
    ],
)
async def test_continues_and_gooses_configs_are_read(document, runtime, saved, monkeypatch, caplog):
    monkeypatch.setenv("KEY", "abc")
    async with connect(runtime, saved("config.yaml", document)) as servers:
        assert (servers.names, caplog.text) == (["old"], "")
        assert "Refused for abc" in (await runtime.execute("mcp__old__fail")).text


async def test_structured_content_may_be_a_list(runtime):
    async with connect(runtime, parrot()):
        assert (await say(runtime, content=[], structuredContent=[1, 2])).value == [1, 2]


async def test_an_endless_line_fails_only_its_call(runtime, monkeypatch):
    monkeypatch.setattr("palette.mcp.client.decoding.MAX_LINE_BYTES", 200_000)
    async with connect(runtime, parrot()):
        assert "was lost" in (await say(runtime, content=text("x" * 10**6))).text
        assert (await say(runtime, content=text("Here"))).text == "Here"
