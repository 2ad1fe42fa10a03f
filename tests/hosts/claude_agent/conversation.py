"""The real Claude Code against a scripted API."""

import asyncio
import json
import os
import tempfile
from contextlib import aclosing, nullcontext
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from unittest import mock

import claude_agent_sdk as sdk

from palette.hosts.claude_agent import PaletteServer
from tests.external.messages_api import claude_environment
from tests.hosts.routes import Seen, palette_for, turns_for
from tests.loopback import LoopbackServer

PREFIX = "mcp__palette__"


def events(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    yield {
        "type": "message_start",
        "message": {
            "id": f"msg_{os.urandom(8).hex()}",
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": "scripted",
            "usage": usage,
        },
    }
    for index, call in enumerate(calls or [None]):
        if call:
            block = {
                "type": "tool_use",
                "id": f"toolu_{call[0]}",
                "name": call[1] if call[1] == "Agent" else PREFIX + call[1],
                "input": {},
            }
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def play(route, tools, *turns, settings=None, files=None, in_agent=None, **options):
    """`in_agent` names a sub-agent, which then makes the calls."""
    seen, played, home = (
        Seen(raw=[]),
        turns_for(route, turns),
        Path(tempfile.mkdtemp(prefix="claude-")),
    )
    for name, text in ({"settings.json": json.dumps(settings or {})} | (files or {})).items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)

    def respond(body):
        blocks = [
            b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]
        ]
        made = {b["id"].removeprefix("toolu_") for b in blocks if b["type"] == "tool_use"}
        if in_agent and "INNER" not in json.dumps(body["messages"][0]):
            return (
                []
                if made
                else [
                    (
                        "agent",
                        "Agent",
                        {
                            "subagent_type": in_agent,
                            "description": "Work",
                            "prompt": "INNER",
                            "run_in_background": False,
                        },
                    )
                ]
            )
        seen.requests.append(body)
        seen.results = [
            b["content"]
            for b in blocks
            if b["type"] == "tool_result" and b["tool_use_id"] != "toolu_search"
        ]
        turn = next((t for t in played if t[0][0] not in made), [])
        seen.steps += not (turn and turn[0][0] == "search")
        return turn

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            calls = respond(body) if body.get("tools") and body.get("stream") else []
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(
                "".join(
                    f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(calls)
                ).encode()
            )

        def log_message(self, *arguments): ...

    async def prompt():
        yield {"type": "user", "message": {"role": "user", "content": "Go."}}

    async def main():
        env = claude_environment(home, api)
        given = {
            "tools": ["Agent"] if in_agent else [],
            "permission_mode": "default",
            "env": env,
            "cwd": home,
        } | options
        if route == "plain":
            given["mcp_servers"] = {"palette": sdk.create_sdk_mcp_server("palette", tools=tools)}
        given = sdk.ClaudeAgentOptions(**given)
        with (
            palette_for() as palette,
            (
                nullcontext() if route == "plain" else PaletteServer(palette, given, tools=tools)
            ) as server,
        ):
            async with aclosing(
                sdk.query(prompt=prompt(), options=server.options if server else given)
            ) as messages:
                seen.raw += [message async for message in messages]

    only_path = {"PATH": os.environ["PATH"]}
    with LoopbackServer(Handler) as api, mock.patch.dict(os.environ, only_path, clear=True):
        asyncio.run(asyncio.wait_for(main(), 60))
    return seen
