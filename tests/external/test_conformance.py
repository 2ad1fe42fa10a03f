"""The official conformance suite, whose command must be on PATH, with palette on each side."""

import asyncio
import json
import re
import shlex
import shutil
import socket
import sys
from contextlib import asynccontextmanager, suppress

import httpx2
import mcp_types as types
import pytest
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from palette import PaletteConfig, ToolRuntime
from palette.cli.app import app as command_line
from palette.mcp import asgi_app
from tests.external import conformance_server
from tests.mcp.servers import config_file

pytestmark = [pytest.mark.external, pytest.mark.offline, pytest.mark.timeout(300)]

# Each reason, with the checks that fail or warn for it, as `scenario: check`.
AS_SERVER = {
    "Sampling is not passed on, so the call ends as a tool's error.": [
        "tools-call-sampling: tools-call-sampling",
        "input-required-result-basic-sampling: sep-2322-sampling-incomplete",
        "input-required-result-capability-check: sep-2322-respect-client-capabilities",
        "server-stateless: sep-2575-server-rejects-undeclared-capability",
        "server-stateless: sep-2575-missing-capability-http-400",
    ],
    "Over HTTP many clients share each server, so none is asked for its roots.": [
        "input-required-result-basic-list-roots: sep-2322-list-roots-incomplete",
    ],
    "It wants a question, sampling and roots at once. We pass on only the question.": [
        "input-required-result-multiple-input-requests: sep-2322-multiple-inputs-incomplete",
    ],
    "It wants the key `user_name`. We ask under a key and a requestState of our own.": [
        "input-required-result-basic-elicitation: sep-2322-elicitation-incomplete",
        "input-required-result-ignore-extra-params: sep-2322-ignore-unexpected-params",
    ],
    "We keep no events, so a broken stream cannot be resumed.": [
        "server-sse-polling: server-sse-priming-event",
        "server-sse-polling: server-sse-retry-field",
    ],
    "We give the SDK no schemas, so it does not compare `Mcp-Param-*` headers with the body.": [
        "http-custom-header-server-validation: sep-2243-server-reject-invalid-param-chars",
        "http-custom-header-server-validation: sep-2243-server-reject-param-mismatch",
        "http-custom-header-server-validation: sep-2243-server-validate-param-match",
    ],
}
AS_CLIENT = {
    "We publish no Client ID Metadata Document, and register dynamically.": [
        "auth/basic-cimd: cimd-client-id-used",
    ],
    "An entry cannot name a client that was registered beforehand.": [
        "auth/pre-registration: pre-registration-auth",
    ],
}

# These test extensions, which are no part of the protocol, and of which we claim none.
IS_EXTENSION = re.compile(
    "tasks-|sep-2640-|auth/(client-credentials|enterprise-managed|dpop|wif-)"
).match


async def run_suite(folder, *arguments):
    """The checks that fail or warn, with the suite's words, and how many pass."""
    program = shutil.which("conformance")
    assert program, "Install @modelcontextprotocol/conformance, as .ci/run does."
    with (folder / "output").open("w") as output:
        arguments = [*arguments, "--suite", "all", "--output-dir", results := folder / "results"]
        suite = await asyncio.create_subprocess_exec(
            program, *arguments, stdout=output, stderr=output, cwd=folder
        )
    try:
        await suite.wait()
    finally:
        with suppress(ProcessLookupError):
            suite.kill()
    faults, passed = {}, set()
    for file in results.rglob("checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.relative_to(results).as_posix())
        scenario = scenario.removeprefix("server-") if arguments[0] == "server" else scenario
        for check in [] if IS_EXTENSION(scenario) else json.loads(file.read_text()):
            name = f"{scenario}: {check['id']}"
            if check["status"] in ("FAILURE", "WARNING"):
                faults[name] = check.get("errorMessage") or check["description"]
            elif check["status"] == "SUCCESS":
                passed.add(name)
    printed = (folder / "output").read_text()
    assert faults or passed, f"The suite ran no check. It needs Node 22. It printed:\n{printed}"
    return faults, len(passed - faults.keys())


def assert_known(faults, reasons):
    known = {check for checks in reasons.values() for check in checks}
    assert {check: words for check, words in faults.items() if check not in known} == {}
    assert known - faults.keys() == set(), "These pass now. Take them off the list."


def with_plain_names(app):
    """The suite knows each tool and prompt by a fixed name, to which we add the server's."""

    async def renamed(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        prefix = b"mcp__c__" if b'"tools/call"' in body else b"c__"

        def rename(text):
            return re.sub(rb'(^|"name":")(?=test_|json_schema_)', rb"\1" + prefix, text)

        headers = [(k, rename(v) if k == b"mcp-name" else v) for k, v in scope["headers"]]
        unread = [{"type": "http.request", "body": rename(body)}]

        async def receive_renamed():
            return unread.pop() if unread else await receive()

        async def send_renamed(message):
            if "headers" in message:
                message["headers"] = [h for h in message["headers"] if h[0] != b"content-length"]
            if "body" in message:
                message["body"] = re.sub(rb'"(mcp__)?c__', b'"', message["body"])
            await send(message)

        return await app({**scope, "headers": headers}, receive_renamed, send_renamed)

    return renamed


async def test_as_a_server(tmp_path):
    entry = {"command": sys.executable, "args": [conformance_server.__file__]}
    config = PaletteConfig(always_visible=[f"mcp__c__{n}" for n in conformance_server.SCHEMAS])
    app = asgi_app(ToolRuntime(), {"mcpServers": {"c": entry}}, config, wait=60)
    settings = uvicorn.Config(with_plain_names(app), log_config=None, timeout_graceful_shutdown=1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        serving = asyncio.create_task((server := uvicorn.Server(settings)).serve([listener]))
        try:
            faults, passed = await run_suite(tmp_path, "server", "--url", url)
        finally:
            server.should_exit = True
            await serving
    print(f"{passed} checks pass, and {len(faults)} fail or warn.")
    assert_known(faults, AS_SERVER)
    assert passed >= 145


# The suite starts a command for each scenario. This one hands it to the test, which has palette
# imported already, and waits until it is played.
MESSENGER = """
import json, os, socket, sys
scenario, context = (os.environ.get(f"MCP_CONFORMANCE_{n}") for n in ("SCENARIO", "CONTEXT"))
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps([scenario, sys.argv[2], json.loads(context or "{}")]).encode() + b"\\n")
    test.recv(1)
"""
BROWSER = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
EXAMPLES = {"number": 2, "integer": 2, "string": "a", "boolean": True}


async def accept(context, params):
    """As a user who keeps what the form shows."""
    fields = params.requested_schema["properties"].items()
    content = {name: each.get("default", EXAMPLES.get(each["type"])) for name, each in fields}
    return types.ElicitResult(action="accept", content=content)


@asynccontextmanager
async def through_gateway(runtime, config):
    app = asgi_app(runtime, config, wait=30)
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http,
        Client(
            streamable_http_client("http://127.0.0.1/mcp", http_client=http),
            elicitation_callback=accept,
        ) as client,
    ):
        yield client


async def use_everything(config, context):
    """Returns whether the user was told to sign in."""
    async with through_gateway(runtime := ToolRuntime(), config) as client:
        results = [await client.call_tool("tool_search", {"query": "test"})]
        tools = {t.name.removeprefix("mcp__s__"): t for t in runtime.tools() if t.group == "s"}
        calls = context.get("toolCalls") or [
            {"name": name, "arguments": example(tool.parameters)} for name, tool in tools.items()
        ]
        for each in calls:
            if each["name"] == "json_schema_echo":
                each["arguments"] = {"schema": tools["json_schema_2020_12_tool"].parameters}
            wrapped = {**each, "name": f"mcp__s__{each['name']}"}
            results.append(await client.call_tool("tool_call", wrapped))
        for resource in (await client.list_resources()).resources:
            await client.read_resource(resource.uri)
        for prompt in (await client.list_prompts()).prompts:
            await client.get_prompt(prompt.name)
    return "palette login" in str(results)


async def sign_in(config):
    arguments = ["login", "s", "--mcp-config", str(config)]
    try:
        await asyncio.to_thread(command_line, arguments, standalone_mode=False)
    except ValueError:  # some scenarios want it to refuse
        return False
    return True


def example(schema):
    fields = schema.get("properties", {})
    return {name: EXAMPLES.get(fields[name].get("type")) for name in schema.get("required", [])}


async def test_as_a_client(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, "-IS", "-c", BROWSER, "%s"]))
    (messenger := tmp_path / "messenger.py").write_text(MESSENGER)
    errors, turn = {}, asyncio.Semaphore(2)  # a few scenarios measure time

    async def play(reader, writer):
        scenario, url, context = json.loads(await reader.readline())
        (folder := tmp_path / scenario).mkdir(parents=True)
        config = config_file(folder, s={"type": "http", "url": url})
        try:
            async with turn:
                for _ in range(0 if IS_EXTENSION(scenario) else 3):
                    if not (await use_everything(config, context) and await sign_in(config)):
                        break
        except Exception as error:
            errors[scenario] = error
        finally:
            writer.close()

    async with await asyncio.start_server(play, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        command = shlex.join([sys.executable, "-IS", str(messenger), str(port)])
        faults, passed = await run_suite(
            tmp_path, "client", "--command", command, "--timeout", "200000"
        )
    print(f"{passed} checks pass, and {len(faults)} fail or warn.")
    assert errors == {}
    assert_known(faults, AS_CLIENT)
    assert passed >= 320
