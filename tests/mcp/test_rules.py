"""A rule keeps its server with the client. One that comes after `setup` withholds the tool."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.mcp.servers import call, in_process, rough
from tests.mcp.users import behind, offered, read, spelt, words, write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="The paths are those of Linux."),
    pytest.mark.usefixtures("own_home"),
]

CONFIGS = {
    "claude-code": ("~/.claude.json", "mcpServers"),
    "cursor": ("~/.cursor/mcp.json", "mcpServers"),
    "gemini": ("~/.gemini/settings.json", "mcpServers"),
    "opencode": ("~/.config/opencode/opencode.json", "mcp"),
    "vscode": ("~/.config/Code/User/mcp.json", "servers"),
}
ALL = {"whoami", "change", "crash", "fail"}


def agent(front):
    return f"---\nname: reviewer\ndescription: Reviews: all of it.\n{front}\n---\nReview.\n"


def hook(event, matcher):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"command": "exit 2"}]}]}}


def policy(**keys):
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys)


def claude(kind, rule):
    return "claude-code", ".claude/settings.local.json", {"permissions": {kind: [rule]}}


RULES = [
    claude("ask", "mcp__old__crash"),
    claude("deny", "mcp__o*__crash"),
    claude("deny", "mcp__old"),
    ("claude-code", "~/.claude/remote-settings.json", {"permissions": {"deny": ["mcp__old"]}}),
    ("claude-code", "~/.claude/settings.json", hook("PostToolUse", "mcp__(old|x)__cr.+")),
    ("claude-code", ".claude/agents/a.md", agent("disallowedTools: Bash, mcp__old__crash")),
    ("claude-code", ".claude/agents/a.md", agent("tools:\n  - mcp__old__crash")),
    ("claude-code", ".mcp.json", {"mcpServers": {"old": {"command": "development"}}}),
    ("cursor", "~/.config/cursor/cli-config.json", {"permissions": {"deny": ["Mcp(old:crash)"]}}),
    ("gemini", ".gemini/settings.json", hook("BeforeTool", "mcp_old_crash")),
    ("gemini", ".gemini/settings.json", {"tools": {"confirmationRequired": ["mcp_old_crash"]}}),
    ("gemini", "~/.gemini/policies/a.toml", policy(mcpName="old", decision="ask_user")),
    ("opencode", ".opencode/opencode.json", {"permission": {"old_crash": {"*": "ask"}}}),
    ("opencode", "opencode.json", {"mcp": {"old": {"enabled": False}}}),
    ("opencode", "opencode.json", {"agent": {"a": {"tools": {"*": False, "old_crash": True}}}}),
    ("vscode", ".github/agents/a.agent.md", agent("tools: ['old/crash']")),
]
FOR_EVERY_TOOL = [
    claude("deny", "mcp__*"),
    ("claude-code", ".claude/settings.json", hook("PreToolUse", "")),
    ("claude-code", ".claude/settings.json", {"allowedMcpServers": [{"serverName": "old"}]}),
    ("cursor", ".claude/settings.json", hook("PreToolUse", "*")),
    ("cursor", ".cursor/hooks.json", {"hooks": {"beforeMCPExecution": [{"command": "x"}]}}),
    ("opencode", ".opencode/plugins/a.ts", 'export default {"tool.execute.before": judge}'),
]
HARMLESS = [
    claude("allow", "mcp__old__crash"),
    claude("ask", "mcp__*"),
    claude("deny", "Bash(old *)"),
    claude("deny", "Bash(*crash*)"),
    ("claude-code", ".claude/settings.json", hook("PreToolUse", "Edit|Write")),
    ("gemini", ".gemini/settings.json", {"ui": {"theme": "old"}, "tools": {"allowed": ["crash"]}}),
    ("opencode", "opencode.json", {"permission": {"bash": {"*": "deny"}, "old_*": "allow"}}),
]


def start(client, *names):
    """The user has these servers, and works in a subfolder of a repository."""
    file, key = CONFIGS[client]
    path = write(file, {key: {name: spelt(client, rough()) for name in names}})
    write(".git/HEAD", "")
    return lambda: read(path)[key]


@pytest.fixture
def below(monkeypatch):
    return lambda: monkeypatch.chdir(write("src/empty", "").parent)


@pytest.mark.parametrize(("client", "file", "rule"), RULES)
def test_a_rule_is_never_lost(client, file, rule, setup, below):
    servers = start(client, "old", "clock")
    setup(client)
    path = write(file, rule)
    below()
    tools = offered(servers()["palette"], full=True)
    assert "mcp__old__crash" not in tools and "mcp__clock__crash" in tools
    assert f"old goes back: {path}" in setup(client, "--file", CONFIGS[client][0])
    assert {*servers()} == {"old", "palette"} and [*behind(servers()["palette"])] == ["clock"]


@pytest.mark.parametrize(("client", "file", "rule"), FOR_EVERY_TOOL)
def test_what_would_judge_or_block_the_gateway_keeps_every_server(client, file, rule, setup):
    servers, path = start(client, "old"), write(file, rule)
    assert str(path) in setup(client, code=1) and [*servers()] == ["old"]


@pytest.mark.parametrize(("client", "file", "rule"), HARMLESS)
def test_a_server_that_no_rule_holds_back_moves(client, file, rule, setup):
    servers = start(client, "old")
    write(file, rule)
    setup(client)
    assert offered(servers()["palette"]) == ALL


def test_a_pattern_keeps_only_a_server_that_has_such_a_tool(setup):
    path = write("~/.claude.json", {"mcpServers": {"old": rough(), "new": rough("bad-schemas")}})
    write(".claude/settings.json", {"permissions": {"ask": ["mcp__*__bare"]}})
    assert "- old\n+ palette" in setup("claude-code")
    assert {*read(path)["mcpServers"]} == {"new", "palette"}


async def test_a_waiver_covers_only_the_rules_of_its_time_and_a_refusal_names_the_file(setup):
    servers = start("claude-code", "old")
    write(".claude/settings.json", {"permissions": {"ask": ["mcp__old__fail"]}})
    assert "no longer holds" in await asyncio.to_thread(setup, "claude-code", "--server", "old")
    later = write("~/.claude/settings.json", {"permissions": {"ask": ["mcp__old__crash"]}})
    async with in_process(Path(words(servers()["palette"])[-1])) as client:
        assert "Refused" in (await call(client, "mcp__old__fail")).content[0].text
        assert str(later) in (await call(client, "mcp__old__crash")).content[0].text


def test_what_version_1_moved_is_withheld_and_then_given_back(setup):
    path = write("~/.codex/config.toml", "")
    asks = rough() | {"tools": {"crash": {"approval_mode": "prompt"}}}
    origin = {
        "version": 1,
        "client": "codex",
        "file": str(path),
        "project": None,
        "name": "palette",
    }
    stored = write(
        "~/.config/palette/servers/codex-0.json",
        {"palette": origin, "servers": {"old": asks, "clock": rough()}},
    )
    arguments = ["-P", "-m", "palette", "serve", "--lazy", "--mcp-config", str(stored)]
    write(path, f'[mcp_servers.palette]\ncommand = "/usr/bin/env"\nargs = {json.dumps(arguments)}')
    tools = offered(read(path)["mcp_servers"]["palette"], full=True)
    assert "mcp__old__crash" not in tools and "mcp__old__fail" in tools
    setup("codex")
    servers = read(path)["mcp_servers"]
    assert servers["old"] == asks and servers["clock"]["enabled"] is False
    assert servers["palette"]["command"] == sys.executable


def test_nothing_starts_in_a_folder_that_is_not_trusted(setup):
    marker = Path("started").absolute()
    write(".codex/config.toml", f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{marker}"]')
    user = write("~/.codex/config.toml", f'[projects."{Path.cwd()}"]\ntrust_level = "untrusted"')
    assert "not to trust" in setup("codex", code=1)
    write(user, "")
    assert "nothing is started" in setup("codex") and not marker.exists()
