"""What differs on macOS and Windows, with `sys.platform` set, and in a git worktree."""

import base64
import json
import plistlib
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from palette.mcp.client.auth import login_command
from palette.mcp.config import read_servers
from palette.mcp_apps import policies
from tests.mcp.test_rule_files import is_restricted
from tests.mcp.users import write

pytestmark = pytest.mark.usefixtures("own_home")

DENY = {"permissions": {"deny": ["mcp__db__drop"]}}
HOOK = b'[[hooks.PreToolUse]]\nmatcher = "mcp__db__drop"\nhooks = [{command = "exit 2"}]'
PROFILES = {
    "claude-code": ("com.anthropic.claudecode", DENY),
    "codex": ("com.openai.codex", {"config_toml_base64": base64.b64encode(HOOK).decode()}),
    "opencode": ("ai.opencode.managed", {"permission": {"db_drop": "deny"}}),
}


@pytest.mark.parametrize("client", PROFILES)
def test_a_macos_profile_holds_and_an_unreadable_one_holds_for_all(tmp_path, monkeypatch, client):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(policies, "MANAGED_PREFERENCES", tmp_path)
    domain, settings = PROFILES[client]
    assert not is_restricted(client)
    (profile := tmp_path / f"{domain}.plist").write_bytes(plistlib.dumps(settings))
    assert is_restricted(client)
    profile.write_bytes(plistlib.dumps({}))
    assert not is_restricted(client)
    profile.write_bytes(b"<plist><dict")
    assert is_restricted(client, "anything")


@pytest.mark.parametrize(
    ("value", "holds"),
    [
        (json.dumps(DENY), True),
        ("{", True),
        (PermissionError(), True),
        (FileNotFoundError(), False),
    ],
)
def test_a_windows_policy_holds_unless_it_is_absent(monkeypatch, value, holds):
    def query(key, name):
        assert (key, name) == (r"SOFTWARE\Policies\ClaudeCode", "Settings")
        if isinstance(value, OSError):
            raise value
        return value, 1

    hives = {"HKEY_LOCAL_MACHINE": 1, "HKEY_CURRENT_USER": 2}
    winreg = SimpleNamespace(**hives, OpenKey=lambda _, key: nullcontext(key), QueryValueEx=query)
    monkeypatch.setitem(sys.modules, "winreg", winreg)
    monkeypatch.setattr(sys, "platform", "win32")
    assert is_restricted("claude-code") == holds


@pytest.mark.parametrize(
    ("command", "arguments", "is_refused"),
    [
        ("npx", ["https://host/mcp?key=hunter2&read_only=true"], True),
        ("npx", ['say "a&b"'], True),
        ("npx", ["Tom & Jerry"], False),
        ("node", ["a&b"], False),
    ],
)
def test_an_argument_that_cmd_would_cut_is_refused(monkeypatch, command, arguments, is_refused):
    monkeypatch.setattr(shutil, "which", {"npx.cmd": "npx.CMD", "node": "node.exe"}.get)
    monkeypatch.setattr(sys, "platform", "win32")
    [entry] = read_servers({"db": {"command": command, "args": arguments}}).values()
    assert isinstance(entry, str) == is_refused
    assert not is_refused or ("argument 1" in entry and "hunter2" not in entry)


def test_a_suggested_command_has_the_quotes_of_cmd(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert login_command("my db", {}).startswith('palette login "my db"')


def test_geminis_distrust_is_found_in_lower_case_on_macos(monkeypatch, setup):
    monkeypatch.chdir(
        write("Downloaded/.gemini/settings.json", {"mcpServers": {"db": {"command": "x"}}}).parents[
            1
        ]
    )
    write("~/.gemini/trustedFolders.json", {str(Path.cwd()).lower(): "DO_NOT_TRUST"})
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "not to trust" in setup("gemini", "--server", "db", "--dry-run", code=1)


def test_a_plugin_is_found_by_an_encoded_file_url():
    plugin = write("~/my plugins/guard.js", '({"tool.execute.before": no})')
    write("opencode.json", {"plugin": [plugin.as_uri()]})
    assert is_restricted("opencode")


def test_a_server_that_is_off_in_the_main_checkout_is_off_in_a_worktree(monkeypatch):
    who = "-c user.name=a -c user.email=a@example.com"
    for words in ("init", "commit --allow-empty -m a", "worktree add fix"):
        subprocess.run(f"git {who} {words}".split(), check=True, capture_output=True)
    write("~/.claude.json", {"projects": {str(Path.cwd()): {"disabledMcpServers": ["db"]}}})
    monkeypatch.chdir("fix")
    assert is_restricted("claude-code")
