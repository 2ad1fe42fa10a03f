"""The Claude Agent SDK, with the real Claude Code behind it, and a scripted model."""

import asyncio
import os
import tempfile
from contextlib import aclosing
from unittest import mock

import claude_agent_sdk as sdk

from palette import Tool
from palette.hosts.claude_agent import PaletteServer
from palette.testing.drivers.live import Outcome, Step
from palette.testing.drivers.sessions import as_declared
from tests.external.messages_api import ScriptedApi, claude_environment, last_result

PREFIX = "mcp__palette__"


def only_path():
    """Claude Code inherits the environment, which must not lead it to a real account."""
    return mock.patch.dict(os.environ, {"PATH": os.environ["PATH"]}, clear=True)


def own_tool(function):
    async def handler(arguments):
        return {"content": [{"type": "text", "text": function(**arguments)}]}

    read = Tool.from_function(function)
    return sdk.tool(read.name, read.description, read.parameters)(handler)


async def play(scene, **options):
    loop = asyncio.get_running_loop()
    home, session, state, waiting = scene.history or (tempfile.mkdtemp(), None, None, None)

    def respond(body):
        names = [
            each["name"].removeprefix(PREFIX)
            for each in body["tools"]
            if not each.get("defer_loading")
        ]
        system = "\n".join(block["text"] for block in body["system"][1:])
        asked = asyncio.run_coroutine_threadsafe(
            scene.model(Step(names, system, last_result(body))), loop
        )
        calls = [as_declared(names, *call) for call in asked.result(20)]
        return [(name if name == "Agent" else PREFIX + name, given) for name, given in calls]

    async def gate(input, id, context):
        decision = {None: "defer", True: "allow", False: "deny"}[scene.approve]
        return {
            "hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}
        }

    with ScriptedApi(respond) as api:
        gates = [sdk.HookMatcher(PREFIX + name, [gate]) for name in scene.gated]
        defaults = {
            "tools": [],
            "allowed_tools": ["mcp__palette"],
            "hooks": {"PreToolUse": gates},
            "permission_mode": "default",
            "include_partial_messages": scene.stream,
        }
        environment = claude_environment(home, api)
        server = PaletteServer(
            scene.palette,
            sdk.ClaudeAgentOptions(**defaults | options, env=environment, cwd=home, resume=session),
            tools=[*map(own_tool, scene.hidden)],
            context=scene.user,
            state=state,
            approvals={waiting: scene.approve} if waiting and not scene.gated else None,
            **{key: value for key, value in scene.settings.items() if key != "fixed"},
        )
        with server, only_path():
            prompt = _nothing() if waiting else "Go."
            async with aclosing(sdk.query(prompt=prompt, options=server.options)) as messages:
                async for message in messages:
                    if isinstance(message, sdk.ResultMessage):
                        result = message
                        assert not result.is_error, result.result
    waiting = result.deferred_tool_use and result.deferred_tool_use.id
    return Outcome((home, result.session_id, server.state(), waiting), bool(waiting))


async def _nothing():
    return
    yield
