"""Runs DeepSeek Harness with a scripted model, and prints the model's requests as JSON.

Arguments: a folder, an MCP server's entry, and the calls to make. Start it in a network namespace
of its own, so that the harness reaches nothing but loopback.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from deepseek_harness import DeepSeekHarness

ONLINE_ROWS = """
    session-telemetry-otel session-log-deepseek plugin-package-inventory-deepseek tool-web
    web-search-deepseek web-deepseek-api web-fetch-http llm-deepseek-account deepseek-account
"""

folder, entry, calls = Path(sys.argv[1]), *map(json.loads, sys.argv[2:])
requests = []


def events(call):
    if call:
        block = {"type": "tool_use", "id": f"call_{len(requests)}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_step = bool(body.get("tools"))  # or else it asks for a title
        requests.extend([body] * is_step)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events(calls.pop(0) if is_step and calls else None):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=model.serve_forever, daemon=True).start()
client = {
    "id": "palette",
    "name": "@deepseek-ai/dsh-mcp-client",
    "config": {"transport": "stdio", "serverName": "palette", **entry},
}
patch = [*({"id": row, "disabled": True} for row in ONLINE_ROWS.split()), {"insert": [client]}]
(folder / "patch.yml").write_text(json.dumps(patch))
with DeepSeekHarness(
    dsh_home=str(folder / "home"),
    cwd=str(folder),
    base_url=f"http://127.0.0.1:{model.server_port}",
    api_key="none",
    patches=(str(folder / "patch.yml"),),
    env={"DSH_TELEMETRY_DISABLED": "1"},
    initialize_timeout_seconds=90,
) as harness:
    harness.run("How much is in stock?")
print(json.dumps(requests))
