"""Each client's file starts the same server, which tells what it was given."""

import json
import sys

import pytest

from palette import ToolRuntime
from palette.mcp import connect
from tests.helpers import cli, free_port
from tests.mcp.servers import HERE, config_file, http_shop, rough

pytestmark = pytest.mark.slow

RUN = json.dumps(sys.executable)
SERVER = json.dumps(str(HERE / "rough.py"))

FILES = {
    "claude_desktop_config.json": """{"globalShortcut": "", "mcpServers": {
        "old": {"command": RUN, "args": [SERVER], "env": {"TOKEN": "abc"}},
        "off": {"command": "x", "disabled": true}}}""",
    ".mcp.json": """{"mcpServers": {"old": {"type": "stdio", "command": RUN, "args": [SERVER],
        "env": {"TOKEN": "${FIRST}${NO_SUCH_VARIABLE:-bc}"}}}}""",
    ".claude.json": """{"numStartups": 3, "projects": {"/other": {"mcpServers": {"x": {}}},
        HOME: {"disabledMcpServers": ["off"], "mcpServers": {"off": {},
        "old": {"command": RUN, "args": [SERVER],
        "env": {"TOKEN": "abc"}}}}}}""",
    ".cursor/mcp.json": """{"mcpServers": {"old": {"command": RUN, "args": [SERVER],
        "env": {"TOKEN": "${env:FIRST}bc", "DATA": "${userHome}${/}data"}}}}""",
    ".vscode/mcp.json": """// Mine, see https://example.org
        {"inputs": [], "servers": {"old": {"command": RUN, "args": [SERVER, "//not/*a comment"],
        /* "url": "x", */ "envFile": "${workspaceFolder}/.env",
        "env": {"N": 1, "NO": null},},},}""",
    ".codex/config.toml": """model = "gpt"
        [projects."/other"]
        [mcp_servers.old]
        command = RUN
        args = [SERVER, "${LEFT_TO_THE_SHELL}"]
        env_vars = ["TOKEN"]
        [mcp_servers.off]
        enabled = false""",
}


@pytest.mark.parametrize("name", FILES)
async def test_each_clients_file_is_read_as_it_was_saved(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIRST", "a")
    monkeypatch.setenv("TOKEN", "abc")
    (tmp_path / ".env").write_text('# Keys\r\nTOKEN="abc"\r\n', "utf-8-sig")
    text = FILES[name].replace("HOME", json.dumps(str(tmp_path)))
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(text.replace("RUN", RUN).replace("SERVER", SERVER), "utf-8-sig", newline="\r\n")
    async with connect(runtime := ToolRuntime(), path) as servers:
        assert (servers.names, servers.problems) == (["old"], {})
        assert "Refused for abc" in (await runtime.execute("mcp__old__fail")).text


async def test_codex_names_the_variable_of_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "abc\n")
    with http_shop(tmp_path, free_port()) as url:
        entry = {"url": f"{url}/mcp", "bearer_token_env_var": "SHOP_TOKEN"}
        async with connect(runtime := ToolRuntime(), {"mcp_servers": {"shop": entry}}):
            assert (await runtime.execute("mcp__shop__whoami")).text == "Bearer abc"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": {"A": "${env:NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE, which is"),
        ({"command": "x", "args": ["${input:api-key}"]}, "${input:api-key}"),
        ({"command": "x", "args": "--key s3cret"}, "args: Input should be a valid list"),
        ({"command": "x", "disabled": "true"}, "disabled: Input should be a valid boolean"),
        ({"command": "x", "cwd": "no/such/folder"}, "`cwd` is not a folder"),
        ({"command": "x", "envFile": "absent.env"}, "absent.env: cannot read it"),
        ({"type": "websocket", "url": "ws://s3cret"}, "`type`"),
        ({"url": "s3cret/mcp"}, "must start with http"),
        ({"url": "http://127.0.0.1:1", "headers": {"Key": "s3\ncret"}}, "header Key"),
        ({}, "needs a `command`"),
        ("npx s3cret", "valid dictionary"),
    ],
)
async def test_a_bad_entry_is_named_with_its_cause_and_none_of_its_values(entry, cause, caplog):
    async with connect(ToolRuntime(), {"servers": {"bad": entry}}) as servers:
        assert cause in servers.problems["bad"]
    assert cause in caplog.text and "'bad'" in caplog.text and "cret" not in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"tools": []}', "under `mcpServers`"),
        ('{"mcpServers": []}', "under `mcpServers`"),
        ('/*\n*/{"mcpServers": {"a": {"command": "C:\\Programs"}}}', "Invalid \\escape: line 2"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "repeats the key 'a'"),
    ],
)
def test_a_bad_file_is_one_message(content, cause, tmp_path):
    (tmp_path / "mcp.json").write_text(content)
    run = cli("serve", "--mcp-config", "mcp.json", cwd=tmp_path, input="")
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("error: mcp.json: ") and cause in run.stderr


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("search whoami", "1. mcp__old__whoami"),
        ("inspect", "4 tools"),
        ("demo", "child-a"),
        ("dev", '{"a": 1}'),
    ],
)
def test_the_commands_take_a_config(command, shown, tmp_path):
    faults = ["noisy", "bad-schemas"] if command == "dev" else ["noisy"]
    config = config_file(tmp_path, old=rough(*faults), gone={"command": "no-such-program"})
    typed = 'spawn a\nsearch a bare\ncall a mcp__old__bare {"a": 1}\n'
    run = cli(*command.split(), "--mcp-config", config, input=typed)
    assert run.returncode == 0 and shown in run.stdout
    assert "no-such-program" in run.stderr and "Traceback" not in run.stderr
