"""Where each client keeps rules: in plugins, behind links, and in places that settings name."""

import json
import sys
from pathlib import Path

import pytest

from palette.mcp.config import read_servers
from palette.mcp_apps import CLIENTS, Place, Rules, Table
from palette.mcp_apps.claude_files import ClaudeFiles
from tests.mcp.users import write

pytestmark = pytest.mark.usefixtures("own_home")

BLOCK = {"hooks": {"PreToolUse": [{"matcher": "mcp__db__drop", "hooks": [{"command": "exit 2"}]}]}}
CAREFUL = "---\nname: careful\ndisallowedTools: mcp__db__drop\n---\nWork.\n"
PLUGINS = "~/.claude/plugins"
GUARD = f"{PLUGINS}/cache/team/guard/1.0.0"
PACKAGED_APP = "local/Packages/Claude_x1/LocalCache/Roaming/Claude"
MANIFEST = ".claude-plugin/plugin.json"
LISTING = f"{PLUGINS}/marketplaces/team/.claude-plugin/marketplace.json"


def is_restricted(client, tool="drop"):
    table = Table(Path("config.json"), ("mcpServers",), None)
    return bool(Rules(CLIENTS[client], Place(), table, "palette").against_moving("db", {}, [tool]))


def is_refused_by_the_sdk_adapter():
    files = ClaudeFiles(Path.cwd(), Place().env)
    return bool(files.rule_on("mcp__db__drop", "mcp__palette__tool_call", "careful"))


def write_all(files):
    for name, content in files.items():
        write(name, content)


@pytest.mark.parametrize(
    "files",
    [
        {f"{GUARD}/hooks/hooks.json": BLOCK},
        {f"{GUARD}/{MANIFEST}": BLOCK},
        {f"{GUARD}/{MANIFEST}": {"hooks": ["./own/a.json"]}, f"{GUARD}/own/a.json": BLOCK},
        {f"{GUARD}/{MANIFEST}": {"agents": "./team"}, f"{GUARD}/team/a.md": CAREFUL},
        {f"{GUARD}/README.md": "", LISTING: {"plugins": [{"name": "guard", **BLOCK}]}},
        {f"~/.claude/skills/a/{MANIFEST}": {}, "~/.claude/skills/a/hooks/hooks.json": BLOCK},
    ],
)
def test_a_claude_plugins_rule_is_found(files):
    write_all(files)
    assert is_restricted("claude-code") and is_refused_by_the_sdk_adapter()


@pytest.mark.parametrize(
    "files",
    [
        {"~/.claude/settings.json": {"enabledPlugins": {"guard@team": False}}},
        {f"{PLUGINS}/installed_plugins.json": {"version": 2, "plugins": {}}},
        {f"{GUARD}/.orphaned_at": "1"},
    ],
)
def test_a_plugin_that_is_off_or_uninstalled_has_no_rules(files):
    write_all({f"{GUARD}/hooks/hooks.json": BLOCK, **files})
    assert not is_restricted("claude-code") and not is_refused_by_the_sdk_adapter()


def test_links_are_followed_also_in_a_circle(own_home):
    dotfiles = write("~/dotfiles/careful.md", CAREFUL).parent
    (dotfiles / "again").symlink_to(dotfiles)
    (write("~/.claude/agents/other.md", "").parent / "mine").symlink_to(dotfiles)
    assert is_restricted("claude-code") and is_refused_by_the_sdk_adapter()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
def test_a_rule_is_read_from_a_file_as_users_save_it(encoding):
    write(".claude/agents/a.md", f"{CAREFUL}Café", encoding=encoding, newline="\r\n")
    assert is_restricted("claude-code") and is_refused_by_the_sdk_adapter()


@pytest.mark.parametrize(
    ("client", "variable", "value"),
    [
        ("claude-code", "CLAUDE_CODE_PLUGIN_CACHE_DIR", "elsewhere"),
        ("opencode", "OPENCODE_PERMISSION", json.dumps({"db_drop": "deny"})),
        ("opencode", "OPENCODE_CONFIG_CONTENT", json.dumps({"tools": {"db_*": False}})),
        ("opencode", "OPENCODE_PERMISSION", '{"db_drop": "deny"'),
        ("goose", "GOOSE_PATH_ROOT", "elsewhere"),
    ],
)
def test_a_rule_in_or_behind_a_variable_is_found(client, variable, value, monkeypatch):
    write("elsewhere/cache/team/guard/1/hooks/hooks.json", BLOCK)
    write("elsewhere/config/permission.yaml", "user: {never_allow: [db__drop]}")
    assert not is_restricted(client)
    monkeypatch.setenv(variable, value)
    assert is_restricted(client)


@pytest.mark.parametrize(
    ("client", "settings", "content"),
    [
        ("vscode", ".vscode/settings.json", {"chat.hookFilesLocations": {"own/hooks": True}}),
        ("vscode", ".vscode/settings.json", {"chat.agentFilesLocations": {"own/team": True}}),
        (
            "vscode",
            "~/.config/Code - Insiders/User/settings.json",
            {"chat.pluginLocations": {"own": True}},
        ),
        ("codex", ".codex/config.toml", '[agents.a]\nconfig_file = "../own/role.toml"'),
        ("opencode", "opencode.json", {"plugin": ["./own/guard.ts"]}),
    ],
)
def test_a_rule_in_a_place_that_settings_name_is_found(client, settings, content):
    write("own/hooks/hooks.json", BLOCK)
    write("own/team/a.agent.md", "---\ntools: ['db/drop']\n---\n")
    write("own/role.toml", '[mcp_servers.db]\ndisabled_tools = ["drop"]')
    write("own/guard.ts", 'export default {"tool.execute.before": judge}')
    assert not is_restricted(client)
    write(settings, content)
    assert is_restricted(client)


def test_a_server_that_cursors_command_line_has_switched_off_is_found():
    write("~/.cursor/projects/another-project/mcp-disabled.json", ["db"])
    assert not is_restricted("cursor")
    write(f"~/.cursor/projects/{'-'.join(Path.cwd().parts[1:])}/mcp-disabled.json", ["db"])
    assert is_restricted("cursor")


@pytest.mark.parametrize(("more", "is_listed"), [([], True), ([{"serverCommand": ["x"]}], False)])
def test_an_allow_list_with_command_entries_allows_no_server(more, is_listed):
    write(".claude/settings.json", {"allowedMcpServers": [{"serverName": "db"}, *more]})
    assert is_restricted("claude-code") != is_listed


@pytest.mark.parametrize(
    ("client", "platform", "file"),
    [
        ("claude-desktop", "win32", f"{PACKAGED_APP}/claude_desktop_config.json"),
        ("goose", "win32", "roaming/Block/goose/config/permission.yaml"),
        ("zed", "darwin", ".config/zed/settings.json"),
    ],
)
def test_the_files_of_other_systems_are_found(client, platform, file, tmp_path, monkeypatch):
    path = write(tmp_path / file, "")
    folders = {"LOCALAPPDATA": "local", "APPDATA": "roaming", "XDG_CONFIG_HOME": "xdg", "HOME": ""}
    place = Place(env={name: str(tmp_path / folder) for name, folder in folders.items()})
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        found = [*CLIENTS[client].user_configs(place), *CLIENTS[client].rule_files(place)]
    assert path in found


@pytest.mark.parametrize(
    ("file", "oauth", "address"),
    [
        ("~/.claude.json", {"callbackPort": 3118}, "http://localhost:3118/callback"),
        ("servers.json", {"callbackPort": 3118}, "http://127.0.0.1:3118/callback"),
        ("opencode.json", {}, "http://127.0.0.1:19876/mcp/oauth/callback"),
        (".gemini/settings.json", {"redirectUri": "http://localhost:7/x"}, "http://localhost:7/x"),
    ],
)
def test_a_sign_in_uses_the_clients_redirect_uri(file, oauth, address):
    entry = {"url": "http://127.0.0.1:1/mcp", "oauth": {"clientId": "id", **oauth}}
    path = write(file, {"mcp" if "opencode" in file else "mcpServers": {"chat": entry}})
    assert read_servers(path)["chat"].redirect_uri == address


def test_a_skills_rule_holds_for_everyone_in_a_project_below_a_folder_named_agents(monkeypatch):
    skill = "---\nname: tidy\ndisallowed-tools: mcp__db__drop\n---\n"
    monkeypatch.chdir(write("agents/shop/.claude/skills/tidy/SKILL.md", skill).parents[3])
    assert is_refused_by_the_sdk_adapter()


def test_a_key_that_is_no_text_stops_nothing():
    write(".opencode/agents/a.md", "---\ntools:\n  1: false\n  db_drop: false\n---\n")
    assert is_restricted("opencode")


def test_a_worktree_has_the_local_rules_of_its_main_checkout(monkeypatch):
    write(".claude/settings.local.json", {"permissions": {"deny": ["mcp__db__drop"]}})
    write(".git/worktrees/fix/commondir", "../..\n")
    write("trees/fix/.git", f"gitdir: {Path('.git/worktrees/fix').absolute()}\n")
    monkeypatch.chdir("trees/fix")
    assert ClaudeFiles(Path.cwd(), Place().env).denies("mcp__db__drop")
