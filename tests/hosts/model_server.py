"""A scripted model on loopback, in the wire formats of OpenAI, Anthropic and Gemini.

The frameworks' real model classes talk to it. A step of its script is one call, the final text, an
`HttpError`, or a function that takes the request and returns one of those.
"""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.loopback import LoopbackServer


class HttpError(NamedTuple):
    status: int
    message: str


def chat_reply(step, id):
    if isinstance(step, str):
        message, reason = {"content": step}, "stop"
    else:
        function = {"name": step[0], "arguments": json.dumps(step[1])}
        call = {"id": id, "index": 0, "type": "function", "function": function}
        message, reason = {"tool_calls": [call]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    reply = {"id": id, "object": "chat.completion", "created": 1, "model": "gpt-5.4"}
    return reply | {"choices": [choice], "usage": usage}


def as_chat_chunk(reply):
    [choice] = reply["choices"]
    choice["delta"] = choice.pop("message")
    return reply | {"object": "chat.completion.chunk"}


def anthropic_reply(step, id):
    if isinstance(step, str):
        block, reason = {"type": "text", "text": step}, "end_turn"
    else:
        block = {"type": "tool_use", "id": id, "name": step[0], "input": step[1]}
        reason = "tool_use"
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}, block],
        "stop_reason": reason,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def gemini_reply(step, id):
    if isinstance(step, str):
        part = {"text": step}
    else:
        part = {"functionCall": {"name": step[0], "args": step[1]}, "thoughtSignature": "c2ln"}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "modelVersion": "m", "usageMetadata": {}}


REPLIES = {"completions": chat_reply, "messages": anthropic_reply, "generateContent": gemini_reply}


class ModelServer(LoopbackServer):
    def __init__(self):
        self.script, self.requests = [], []
        super().__init__(_Handler)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        build = next(build for path, build in REPLIES.items() if path in self.path)
        step = self.server.script.pop(0)
        step = step(request) if callable(step) else step
        status, kind = 200, "application/json"
        if isinstance(step, HttpError):
            status, body = step.status, json.dumps({"error": {"message": step.message}})
        elif request.get("stream"):
            chunk = as_chat_chunk(build(step, f"call_{len(self.server.requests)}"))
            kind, body = "text/event-stream", f"data: {json.dumps(chunk)}\n\n"
        else:
            body = json.dumps(build(step, f"call_{len(self.server.requests)}"))
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):  # the client was interrupted
            self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
