"""Claude Code and Codex, with a scripted model, through the entry that `palette setup` wrote."""

import json
import os
import subprocess
from uuid import uuid4

import pytest

from tests.external.messages_api import ScriptedApi, claude_environment, last_result
from tests.helpers import ROOT, cli
from tests.mcp.servers import rough

pytestmark = [pytest.mark.external, pytest.mark.offline]

SERVER = rough("bad-schemas")
STEPS = [
    ("tool_search", {"query": "bare"}),
    ("tool_call", {"name": "mcp__old__bare", "arguments": {"a": 1}}),
    ("tool_search", {"query": "fail crash"}),
    ("tool_call", {"name": "mcp__old__fail", "arguments": {}}),
    ("tool_call", {"name": "mcp__old__crash", "arguments": {}}),
]


class User:
    """Has a fresh home and project, and a model that takes the steps above."""

    def __init__(self, folder):
        self.home, self.project, self.requests = folder / "home", folder / "project", []
        self.home.mkdir()
        self.project.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "PYTHONPATH": str(ROOT)}
        self.env["TOKEN"] = "abc"

    def respond(self, body):
        self.requests.append(body)
        return STEPS[len(self.requests) - 1 :][:1]

    def run(self, *command):
        options = {"cwd": self.project, "env": self.env, "capture_output": True, "text": True}
        run = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=90, **options)
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout

    def set_up(self, client):
        run = cli("setup", client, "--server", "old", cwd=self.project, env=self.env)
        assert "- old\n+ palette" in run.stdout, run.stdout + run.stderr


def check(results):
    found, echoed, found_later, failed, denied = results
    assert "mcp__old__bare" in found and '{"a": 1}' in echoed
    assert "mcp__old__fail" in found_later and "Refused for abc" in failed
    assert "mcp__old__crash" not in found_later and (
        "no tool" in denied.lower() or "withheld" in denied
    )


@pytest.mark.parametrize("scope", ["local", "project", "user"])
def test_claude_code(scope, tmp_path):
    user = User(tmp_path)

    def respond(body):
        return [(f"mcp__palette__{name}", arguments) for name, arguments in user.respond(body)]

    with ScriptedApi(respond) as api:
        # Its own tool search is off by default with any host but Anthropic's.
        user.env |= claude_environment(user.home, api) | {"ENABLE_TOOL_SEARCH": "true"}
        if scope == "local":  # it files these under the repository, whichever folder it runs in
            user.run("git", "init", "--quiet")
            user.project /= "src"
            user.project.mkdir()
        entry = json.dumps(SERVER | {"env": {"TOKEN": "${TOKEN}"}})
        user.run("claude", "mcp", "add-json", "--scope", scope, "old", entry)
        user.set_up("claude-code")
        settings = {"permissions": {"deny": ["mcp__old__crash"]}}
        (user.home / "settings.json").write_text(json.dumps(settings))
        user.run(
            "claude", "-p", "go", "--permission-mode", "default", "--allowedTools", "mcp__palette"
        )
    at_once = {tool["name"] for tool in user.requests[0]["tools"] if not tool.get("defer_loading")}
    assert {"mcp__palette__tool_search", "mcp__palette__tool_call"} <= at_once
    assert not [name for name in at_once if "old" in name]
    check([last_result(body) for body in user.requests[1:]])


def response_events(calls):
    """OpenAI's streaming Responses API."""
    text = [{"type": "output_text", "text": "Done."}]
    item = {"type": "message", "role": "assistant", "content": text}
    for name, arguments in calls:
        item = {"type": "function_call", "call_id": uuid4().hex, "namespace": "mcp__palette"}
        item |= {"name": name, "arguments": json.dumps(arguments)}
        if name.startswith("mcp__"):
            item["namespace"], _, item["name"] = name.rpartition("__")
    response = {"id": f"resp_{uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


def last_output(body):
    *_, output = (each["output"] for each in body["input"] if "output" in each)
    return output if isinstance(output, str) else "\n".join(part["text"] for part in output)


@pytest.mark.parametrize("model", ["gpt-5.5", "scripted"])
def test_codex(model, tmp_path):
    user = User(tmp_path)
    with ScriptedApi(user.respond, response_events) as api:
        (user.home / ".codex").mkdir()
        (user.home / ".codex" / "config.toml").write_text(f"""
            model = "{model}"
            model_provider = "scripted"

            [mcp_servers.old]
            command = {json.dumps(SERVER["command"])}
            args = {json.dumps(SERVER["args"])}
            env_vars = ["TOKEN"]
            disabled_tools = ["crash"]

            [model_providers.scripted]
            name = "Scripted"
            base_url = "{api.url}/v1"
            wire_api = "responses"
        """)
        user.set_up("codex")
        approve = 'mcp_servers.palette.default_tools_approval_mode="approve"'
        user.run("codex", "exec", "--skip-git-repo-check", "-c", approve, "go")
    spaces = {each.get("name"): each for each in user.requests[0]["tools"]}
    at_once = {t["name"] for t in spaces["mcp__palette"]["tools"] if not t.get("defer_loading")}
    assert {"tool_search", "tool_call"} <= at_once and "mcp__old" not in spaces
    check([last_output(body) for body in user.requests[1:]])
