"""Anthropic's streaming Messages API on loopback, for real clients with a scripted model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


def events(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": "scripted", "usage": usage}}
    for index, call in enumerate(calls or [None]):
        if call:
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


class ScriptedApi(ThreadingHTTPServer):
    """`respond(body)` gives the calls to make, for each request that has tools."""

    def __init__(self, respond, events=events):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.respond, self.events = (
            f"http://127.0.0.1:{self.server_port}",
            respond,
            events,
        )
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            calls = self.server.respond(body) if body.get("tools") and body.get("stream") else []
        except Exception as error:
            failure = {"type": "invalid_request_error", "message": str(error)}
            self._send(400, "application/json", json.dumps({"type": "error", "error": failure}))
        else:
            each = [
                f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in self.server.events(calls)
            ]
            self._send(200, "text/event-stream", "".join(each))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def claude_environment(home, api):
    switches = "DISABLE_TELEMETRY DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING"
    return {
        "HOME": str(home),
        "CLAUDE_CONFIG_DIR": str(home),
        "ANTHROPIC_BASE_URL": api.url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **dict.fromkeys(switches.split(), "1"),
    }


def last_result(body):
    """The last tool result in a request, as text."""
    contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
    results = [block["content"] for c in contents for block in c if block["type"] == "tool_result"]
    if not results or isinstance(results[-1], str):
        return "".join(results[-1:])
    return "\n".join(block.get("text") or json.dumps(block) for block in results[-1][:1])
