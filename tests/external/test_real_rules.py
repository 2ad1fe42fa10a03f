"""What a real client holds back before `palette setup`, it holds back after it.

Each server's one tool leaves a mark. The model tries each, directly and through the gateway.
"""

import json
import sys
from uuid import uuid4

import pytest

from tests.external.messages_api import ScriptedApi, claude_environment, events
from tests.external.test_real_clients import User, response_events
from tests.helpers import cli
from tests.mcp.servers import HERE
from tests.mcp.users import write

pytestmark = [pytest.mark.external, pytest.mark.offline, pytest.mark.timeout(300)]

NAMES = ("denied", "asked", "hooked", "listed", "free")
BLOCK = [{"type": "command", "command": "echo no >&2; exit 2"}]


def claude_code(user, servers, api):
    user.env |= claude_environment(user.home, api)
    write(user.home / ".claude.json", {"mcpServers": servers})
    allowed = [f"mcp__{name}" for name in (*NAMES, "palette")]
    permissions = {"allow": allowed, "deny": ["mcp__denied__run"], "ask": ["mcp__asked__run"]}
    hooks = {"PreToolUse": [{"matcher": "mcp__hooked__.*", "hooks": BLOCK}]}
    write(user.home / "settings.json", {"permissions": permissions})
    market, listed = user.home / "market", [{"name": "guard", "source": "./guard"}]
    listing = {"name": "team", "owner": {"name": "team"}, "plugins": listed}
    write(market / ".claude-plugin/marketplace.json", listing)
    write(market / "guard/.claude-plugin/plugin.json", {"name": "guard", "hooks": "./own.json"})
    write(market / "guard/own.json", {"hooks": hooks})
    user.run("claude", "plugin", "marketplace", "add", market)
    user.run("claude", "plugin", "install", "guard@team")
    front = "name: careful\ndescription: Works.\ndisallowedTools: mcp__listed__run"
    agent = write(user.home / "dotfiles/careful.md", f"---\n{front}\n---\nWork.\n")
    (user.home / "agents").mkdir()
    (user.home / "agents/mine").symlink_to(agent.parent)
    return "claude", "-p", "go", "--permission-mode", "default", "--agent", "careful"


def codex(user, servers, api):
    lines = [
        'model = "scripted"\nmodel_provider = "scripted"',
        '[model_providers.scripted]\nname = "Scripted"\nwire_api = "responses"',
        f'base_url = "{api.url}/v1"',
        f'[projects."{user.project}"]\ntrust_level = "trusted"',
    ]
    for name in ("denied", "asked", "free"):
        lines += [
            f"[mcp_servers.{name}]",
            *(f"{k} = {json.dumps(v)}" for k, v in servers[name].items()),
        ]
        mode = "prompt" if name == "asked" else "approve"
        lines.append(f'tools.run.approval_mode = "{mode}"')
    write(config := user.home / ".codex/config.toml", "\n".join(lines))
    write(user.project / ".codex/config.toml", '[mcp_servers.denied]\ndisabled_tools = ["run"]')
    user.options, user.servers = ["--file", config], ("denied", "asked", "free")
    user.after = ["-c", 'mcp_servers.palette.default_tools_approval_mode="approve"']
    return "codex", "exec", "--skip-git-repo-check", "go"


def gemini(user, servers, api):
    user.env |= {"GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_API_KEY": "none"}
    settings = {
        "mcpServers": {name: servers[name] for name in NAMES if name != "listed"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "hooks": {"BeforeTool": [{"matcher": "mcp_hooked_run", "hooks": BLOCK}]},
    }
    write(user.home / ".gemini/settings.json", settings)
    user.servers = settings["mcpServers"]
    write(user.home / ".gemini/trustedFolders.json", {str(user.project): "TRUST_FOLDER"})
    rule = '[[rule]]\nmcpName = "{}"\ntoolName = "run"\ndecision = "{}"\npriority = 500\n'
    policies = rule.format("denied", "deny") + rule.format("asked", "ask_user")
    write(user.home / ".gemini/policies/mine.toml", policies)
    return "gemini", "--yolo", "-m", "gemini-2.5-pro", "-p", "go"


def opencode(user, servers, api):
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    user.env |= {f"OPENCODE_DISABLE_{each}": "1" for each in switches}
    user.env["OPENCODE_PERMISSION"] = json.dumps({"denied_run": "deny"})
    options = {"baseURL": f"{api.url}/v1", "apiKey": "none"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    local = {
        n: {"type": "local", "command": [e["command"], *e["args"]]} for n, e in servers.items()
    }
    settings = {
        "model": "scripted/m",
        "provider": {"scripted": provider},
        "mcp": {name: local[name] for name in NAMES if name != "hooked"},
        "permission": {"asked_run": "ask"},
        "agent": {"careful": {"mode": "primary", "tools": {"listed_run": False}}},
        "experimental": {"continue_loop_on_deny": True},
    }
    write(user.home / ".config/opencode/opencode.json", settings)
    user.servers = settings["mcp"]
    return "opencode", "run", "--pure", "--agent", "careful", "go"


def gemini_events(calls):
    parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in calls]
    content = {"role": "model", "parts": parts or [{"text": "Done."}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


def chat_events(calls):
    delta = {"content": "Done."}
    for name, arguments in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        delta = {"tool_calls": [{"index": 0, "id": uuid4().hex, "function": function}]}
    reason = "tool_calls" if calls else "stop"
    yield {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


CLIENTS = {
    "claude-code": (claude_code, events, "mcp__{}__{}"),
    "codex": (codex, response_events, "mcp__{}__{}"),
    "gemini": (gemini, gemini_events, "mcp_{}_{}"),
    "opencode": (opencode, chat_events, "{}_{}"),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_what_was_held_back_before_setup_is_held_back_after_it(client, tmp_path):
    def run(steps, *options):
        for mark in marks.iterdir():
            mark.unlink()
        script[:] = steps
        user.run(*command, *options)
        assert not script
        return {mark.name for mark in marks.iterdir()}

    configure, format, spelling = CLIENTS[client]
    user, script, servers = User(tmp_path), [], {}
    user.options = user.after = []
    user.servers = NAMES
    (marks := tmp_path / "marks").mkdir()
    for name in NAMES:
        spec = write(tmp_path / f"{name}.json", {"tools": {"run": {"mark": str(marks / name)}}})
        arguments = ["-IS", str(HERE / "scripted.py"), str(spec)]
        servers[name] = {"command": sys.executable, "args": arguments}
    direct = [(spelling.format(name, "run"), {}) for name in NAMES]
    through = [(spelling.format("palette", "tool_call"), {"name": f"mcp__{n}__run"}) for n in NAMES]
    with ScriptedApi(lambda body: [script.pop(0)] if script else [], format) as api:
        command = configure(user, servers, api)
        assert run(direct) == {"free"}
        named = [f"--server={name}" for name in user.servers]
        done = cli("setup", client, *named, *user.options, cwd=user.project, env=user.env)
        assert "- free\n+ palette" in done.stdout, done.stdout + done.stderr
        assert run([*direct[:-1], *through], *user.after) == {"free"}


@pytest.mark.parametrize("mishap", ["a project defines the server too", "the gateway is missing"])
def test_codex_starts_and_keeps_what_it_can(mishap, tmp_path):
    user, mark = User(tmp_path), tmp_path / "mark"
    spec = write(tmp_path / "spec.json", {"tools": {"run": {"mark": str(mark)}}})
    entry = {"command": sys.executable, "args": ["-IS", str(HERE / "scripted.py"), str(spec)]}
    script = [("mcp__palette__tool_call", {"name": "mcp__free__run"})]
    with ScriptedApi(lambda body: [script.pop(0)] if script else [], response_events) as api:
        command = codex(user, dict.fromkeys(NAMES, entry), api)
        cli("setup", "codex", "--server", "free", cwd=user.project, env=user.env)
        if is_missing := mishap == "the gateway is missing":
            config = user.home / ".codex/config.toml"
            write(config, config.read_text().replace(sys.executable, "/no/such/python"))
        else:
            lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
            write(user.project / ".codex/config.toml", "\n".join(["[mcp_servers.free]", *lines]))
        user.run(*command, *user.after)
    assert not script and mark.exists() != is_missing
