"""A rule keeps its server with the client. One that comes after `setup` withholds the tool."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.mcp.servers import call, in_process, rough
from tests.mcp.users import SECRET, behind, offered, read, spelt, words, write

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
    ("claude-code", ".claude/settings.json", '{"permissions": {"deny": ["mcp__old__crash"'),
    ("cursor", "~/.config/cursor/cli-config.json", {"permissions": {"deny": ["Mcp(old:crash)"]}}),
    ("gemini", ".gemini/settings.json", hook("BeforeTool", "mcp_old_crash")),
    ("gemini", ".gemini/settings.json", {"tools": {"confirmationRequired": ["mcp_old_crash"]}}),
    ("gemini", "~/.gemini/policies/a.toml", policy(mcpName="old", decision="ask_user")),
    ("opencode", ".opencode/opencode.json", {"permission": {"old_crash": {"*": "ask"}}}),
    ("opencode", "opencode.json", {"mcp": {"old": {"enabled": False}}}),
    ("opencode", "opencode.json", {"agent": {"a": {"tools": {"*": False, "old_crash": True}}}}),
    ("vscode", ".github/agents/a.agent.md", agent("tools: ['old/crash']")),
]
BLOCK_THE_GATEWAY = [
    claude("deny", "mcp__*"),
    ("claude-code", ".claude/settings.json", {"allowedMcpServers": [{"serverName": "old"}]}),
]
HOOKS_ON_EVERY_TOOL = [
    ("claude-code", ".claude/settings.json", hook("PreToolUse", "")),
    ("claude-code", ".claude/settings.json", hook("PreToolUse", "mcp__.*")),
    ("cursor", ".claude/settings.json", hook("PreToolUse", "*")),
    ("cursor", ".cursor/hooks.json", {"hooks": {"beforeMCPExecution": [{"command": "x"}]}}),
    ("opencode", ".opencode/plugins/a.ts", 'export default {"tool.execute.before": judge}'),
]
IN_THE_BACKGROUND = {"hooks": [{"command": "log-call", "async": True}]}
HARMLESS = [
    claude("allow", "mcp__old__crash"),
    claude("ask", "mcp__*"),
    claude("deny", "Bash(old *)"),
    claude("deny", "Bash(*crash*)"),
    ("claude-code", ".claude/settings.json", hook("PreToolUse", "Edit|Write")),
    ("claude-code", ".claude/settings.json", hook("SessionStart", "")),
    ("claude-code", ".claude/settings.json", {"hooks": {"PreToolUse": [IN_THE_BACKGROUND]}}),
    ("claude-code", ".claude/settings.json", {"mcpServers": {"old": {"command": "x"}}}),
    ("claude-code", ".claude/settings.json", '{"permissions": {"deny": ["Bash"'),
    ("claude-code", ".claude/commands/a.md", agent("argument-hint: list|crash")),
    ("gemini", ".gemini/gemini-extension.json", hook("BeforeTool", "")),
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
def test_a_client_rule_is_never_bypassed(client, file, rule, setup, move, below):
    servers = start(client, "old", "clock")
    move(client, servers=["old", "clock"])
    path = write(file, rule)
    below()
    tools = offered(servers()["palette"], full=True)
    assert "mcp__old__crash" not in tools and "mcp__clock__crash" in tools
    setup(client, "--undo", "--server", "old")
    assert str(path) in move(client, "--file", CONFIGS[client][0], code=1)
    assert {*servers()} == {"old", "palette"} and [*behind(servers()["palette"])] == ["clock"]


@pytest.mark.parametrize(("client", "file", "rule"), [*BLOCK_THE_GATEWAY, *HOOKS_ON_EVERY_TOOL])
def test_no_server_moves_if_a_hook_or_denial_covers_the_gateway(client, file, rule, move):
    servers, path = start(client, "old"), write(file, rule)
    assert str(path) in move(client, code=1) and [*servers()] == ["old"]


@pytest.mark.parametrize(("client", "file", "rule"), HOOKS_ON_EVERY_TOOL)
def test_a_later_hook_on_every_tool_withholds_a_server_until_it_is_waived(client, file, rule, move):
    servers = start(client, "old")
    move(client)
    path = write(file, rule)
    assert offered(servers()["palette"]) == set()
    move(client, "--waive", path)
    assert offered(servers()["palette"]) == ALL


@pytest.mark.parametrize(("client", "file", "rule"), BLOCK_THE_GATEWAY)
def test_no_waiver_moves_a_server_behind_a_gateway_that_is_blocked(client, file, rule, move):
    start(client, "old")
    assert "block the gateway" in move(client, "--waive", write(file, rule), code=1)


@pytest.mark.parametrize(("client", "file", "rule"), HARMLESS)
def test_a_server_that_no_rule_holds_back_moves(client, file, rule, move):
    servers = start(client, "old")
    write(file, rule)
    move(client)
    assert offered(servers()["palette"]) == ALL


def test_a_pattern_blocks_the_move_only_of_a_server_with_a_matching_tool(move):
    path = write("~/.claude.json", {"mcpServers": {"old": rough(), "new": rough("bad-schemas")}})
    write(".claude/settings.json", {"permissions": {"ask": ["mcp__*__bare"]}})
    assert "- old\n+ palette" in move("claude-code", servers=["old", "new"], code=1)
    assert {*read(path)["mcpServers"]} == {"new", "palette"}


async def test_a_waiver_covers_only_the_rules_of_its_file_and_time(move):
    servers = start("claude-code", "old")
    waived = write(".claude/settings.json", {"permissions": {"ask": ["mcp__old__fail"]}})
    await asyncio.to_thread(move, "claude-code", "--waive", ".claude/settings.json")
    write(waived, {"permissions": {"ask": ["mcp__old__fail", "mcp__old__crash"]}})
    async with in_process(Path(words(servers()["palette"])[-1])) as client:
        assert "Refused" in (await call(client, "mcp__old__fail")).content[0].text
        assert str(waived) in (await call(client, "mcp__old__crash")).content[0].text


def test_a_waived_hook_does_not_cover_a_later_one_with_the_same_matcher(move):
    servers, logging = start("claude-code", "old"), {"hooks": [{"command": f"log {SECRET}"}]}
    path = write(".claude/settings.json", {"hooks": {"PreToolUse": [logging]}})
    assert SECRET not in move("claude-code", "--waive", path)
    write(path, {"hooks": {"PreToolUse": [logging, {"hooks": [{"command": "exit 2"}]}]}})
    assert offered(servers()["palette"]) == set()


def test_codex_serves_a_server_that_a_trusted_project_also_defines(move):
    def table(*lines):
        entry = rough()
        command = f"command = {json.dumps(entry['command'])}\nargs = {json.dumps(entry['args'])}"
        return "\n".join(["[mcp_servers.old]", command, *lines])

    trust = f'[projects."{Path.cwd()}"]\ntrust_level = "trusted"'
    path = write("~/.codex/config.toml", table(trust))
    move("codex")
    write(".codex/config.example.toml", "model = <YOUR MODEL>")
    for line, tools in (
        ('disabled_tools = ["crash"]', ALL - {"crash"}),
        ("enabled = false", set()),
    ):
        write(".codex/config.toml", table(line))
        assert offered(read(path)["mcp_servers"]["palette"]) == tools


def test_nothing_starts_in_a_folder_that_is_not_trusted(move):
    marker = Path("started").absolute()
    write(".codex/config.toml", f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{marker}"]')
    user = write("~/.codex/config.toml", f'[projects."{Path.cwd()}"]\ntrust_level = "untrusted"')
    assert "not to trust" in move("codex", servers=["x"], code=1)
    write(user, "")
    assert "nothing is started" in move("codex", servers=["x"]) and not marker.exists()


@pytest.mark.parametrize("was_headless", [False, True])
def test_a_users_server_stays_for_a_rule_in_another_known_project(move, tmp_path, was_headless):
    rule = write(tmp_path / "other/.claude/settings.json", hook("PreToolUse", "mcp__.*"))
    folder, state = str(rule.parents[1]), {"mcpServers": {"old": rough()}}
    if was_headless:
        write("~/.claude/projects/other/1.jsonl", {"type": "user", "cwd": folder})
    write("~/.claude.json", state | {"projects": {} if was_headless else {folder: {}}})
    assert str(rule) in move("claude-code", code=1)
