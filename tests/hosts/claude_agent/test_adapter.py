"""The Claude adapter's hooks and server, called as Claude Code calls them.

`tests/external` has the same adapter under the real Claude Code.
"""

import json
import re

import claude_agent_sdk as sdk
import pytest
from mcp import Client

from palette import Ask
from palette.hosts.claude_agent import PaletteServer
from tests.delegation import worker
from tests.helpers import tool

PREFIX = "mcp__palette__"
STRICTEST_FIRST = ["deny", "defer", "ask", "allow", None]


@pytest.fixture
def start(runtime, load, tmp_path):
    palette, servers = load(enforce=False), []
    runtime.register(tool("read_secrets"))
    (tmp_path / ".git").mkdir()
    (tmp_path / "sub").mkdir()

    def start(files=(), approvals=None, state=None, **options):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        env = {"CLAUDE_CONFIG_DIR": str(tmp_path / "user")}
        given = sdk.ClaudeAgentOptions(cwd=tmp_path / "sub", env=env, **options)
        servers.append(PaletteServer(palette, given, approvals=approvals, state=state))
        return servers[-1].__enter__()

    yield start
    for server in servers:
        server.__exit__()


async def decision(server, name, id="1", **more):
    """Return the strictest answer of the hooks to a call through `tool_call`, and its reason."""
    input = {"tool_name": PREFIX + "tool_call", "tool_input": {"name": name}, **more}
    answers = [
        (await hook(input, id, {})).get("hookSpecificOutput", {})
        for matcher in server.options.hooks["PreToolUse"]
        if re.search(matcher.matcher or "", input["tool_name"])
        for hook in matcher.hooks
    ]
    answer = min(answers, key=lambda each: STRICTEST_FIRST.index(each.get("permissionDecision")))
    return answer.get("permissionDecision"), answer.get("permissionDecisionReason")


async def call(server, name, id="1", **more):
    async with Client(server.options.mcp_servers["palette"]["instance"]) as client:
        meta = {"claudecode/toolUseId": id}
        return (
            (await client.call_tool("tool_call", {"name": name, **more}, meta=meta)).content[0].text
        )


def deciding(answer, seen):
    async def hook(input, id, context):
        seen.append(input["tool_name"])
        return {"hookSpecificOutput": {"permissionDecision": answer}}

    return hook


@pytest.mark.parametrize("matcher", [PREFIX + "read", f"Bash|{PREFIX}read", "__read$"])
async def test_an_allow_hook_approves_only_its_own_tool(start, matcher):
    server = start(hooks={"PreToolUse": [sdk.HookMatcher(matcher, [deciding("allow", [])])]})
    assert [(await decision(server, name))[0] for name in ("read", "read_secrets")] == [
        "allow",
        None,
    ]


async def test_a_hook_for_every_tool_sees_a_call_once_and_by_its_real_name(start):
    server = start(hooks={"PreToolUse": [sdk.HookMatcher(None, [deciding("deny", seen := [])])]})
    assert (await decision(server, "bash"))[0] == "deny" and seen == [PREFIX + "bash"]


async def test_an_allowed_pattern_approves_no_other_tool_by_fitting_tool_call(start):
    server = start(allowed_tools=[PREFIX + "*l", PREFIX + "read"])
    assert server.options.allowed_tools == [PREFIX + "read"]
    assert [(await decision(server, name))[0] for name in ("send_mail", "bash")] == ["allow", None]


def hook_file(matcher, event="PreToolUse"):
    return {"hooks": {event: [{**matcher, "hooks": [{"type": "command", "command": "exit 2"}]}]}}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("user/settings.json", hook_file({})),
        ("user/settings.json", hook_file({"matcher": "*"}, "PermissionRequest")),
        ("sub/.claude/settings.json", hook_file({"matcher": ".*__bash$"}, "PostToolUse")),
        (".claude/settings.local.json", {"permissions": {"ask": ["mcp__pal*__bash"]}}),
    ],
)
async def test_a_call_that_a_file_may_concern_is_refused_with_the_fix(start, file, content):
    server = start({file: content}, allowed_tools=["mcp__palette"])
    answer, reason = await decision(server, "bash")
    assert answer == "deny" and file in reason and "move it to the options" in reason
    assert "ran bash" not in await call(server, "bash")


async def test_a_file_that_only_grants_or_is_about_others_refuses_nothing(start):
    rules = {"allow": [PREFIX + "bash"], "deny": ["Bash(*)", "Read(./**)"], "ask": ["mcp__other"]}
    settings = {"permissions": rules, **hook_file({"matcher": "Edit|Write"})}
    server = start({"user/settings.json": settings}, allowed_tools=["mcp__palette"])
    assert (await decision(server, "bash"))[0] == "allow" and await call(
        server, "bash"
    ) == "ran bash"


@pytest.mark.parametrize(
    "field", [f"disallowedTools: Edit, {PREFIX}bash", f"tools:\n  - {PREFIX}read\n  - Grep"]
)
async def test_an_agent_files_list_holds_for_that_agent(start, field):
    text = f"\ufeff---\r\nname: reader\ndescription: Note: it reads.\n{field}\n---\nRead."
    server = start({".claude/agents/a.md": text}, allowed_tools=["mcp__palette"])
    inside = {"agent_id": "7", "agent_type": "reader"}
    answers = [await decision(server, name, **inside) for name in ("read", "bash")]
    assert [each[0] for each in (*answers, await decision(server, "bash"))] == [
        "allow",
        "deny",
        "allow",
    ]


async def test_an_approval_request_defers_and_only_its_approval_runs_the_call(runtime, start):
    runtime.guard(lambda call: Ask("Sure?"))
    server = start(allowed_tools=["mcp__palette"])
    assert await decision(server, "bash") == ("defer", "Sure?")
    assert "needs approval" in await call(server, "bash")
    for name, outcome in (
        ("resize", "needs approval"),
        ("bash", "ran bash"),
        ("bash", "used already"),
    ):
        later = start(state=server.state(), approvals={"1": True})
        await decision(later, name)
        assert outcome in await call(later, name)


async def test_a_call_runs_only_as_the_tool_that_the_hook_admitted(start):
    server = start(allowed_tools=[PREFIX + "read"])
    assert "No hook" in await call(server, "read")
    await decision(server, "read")
    assert "No hook" in await call(server, "bash")


async def test_a_sub_agents_request_is_asked_once_while_the_store_is_away(tmp_path):
    asked, ran = [], []

    def away(key):
        raise ConnectionError("The store is away.")

    async def approve(name, arguments, context):
        assert context.tool_use_id not in asked
        asked.append(context.tool_use_id)
        return sdk.PermissionResultAllow()

    options = sdk.ClaudeAgentOptions(
        cwd=tmp_path, env={"CLAUDE_CONFIG_DIR": str(tmp_path)}, can_use_tool=approve
    )
    with PaletteServer(worker(ran, away, ("refund",)), options) as server:
        await decision(server, "delegate")
        assert "needs approval" in await call(server, "delegate", arguments={"to": "manager"})
    assert len(asked) == 2 and sorted(ran) == ["note by ann", "note by bob"]
