"""An old MCP server with the faults that no SDK would let it have. Arguments name them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

faults = sys.argv[1:]
OBJECT = {"type": "object"}
tools = [{"name": name, "inputSchema": OBJECT} for name in ("whoami", "crash", "change", "fail")]

if "bad-schemas" in faults:
    tools += [
        {"name": "either", "inputSchema": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}},
        {"name": "bare"},
        {"name": "odd_output", "inputSchema": OBJECT, "outputSchema": {"type": "array"}},
        {"name": "a name/with.marks", "inputSchema": {**OBJECT, "properties": {"price>": {}}}},
        {"name": "no_object", "inputSchema": {"type": "string"}},
        {"name": "no_type", "inputSchema": {**OBJECT, "properties": {"a": {"type": "any"}}}},
        {"inputSchema": OBJECT},
        None,
    ]
if "leaky" in faults:
    for stream in (sys.stdout, sys.stderr):
        print("Starting with", os.environ["TOKEN"], *faults, "\x1b[2J", file=stream, flush=True)
if "doomed" in faults:
    sys.exit("Error: the database is locked")
if "late" in faults:
    while not Path(os.environ["GO"]).exists():
        time.sleep(0.01)
if "stubborn" in faults:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "parent" in faults:
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    match method, params.get("name"):
        case "initialize", _:
            about = {"name": "rough", "version": "1"}
            return {
                "protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
        case "tools/list", _:
            return {"tools": tools, **({"nextCursor": "same"} if "cursor" in faults else {})}
        case "tools/call", "crash":
            os._exit(1)
        case "tools/call", "change":
            tools.append({"name": "added", "inputSchema": OBJECT})
            send(method="notifications/tools/list_changed")
            return {"content": []}
        case "tools/call", "whoami":
            return {"content": [{"type": "text", "text": str(os.getpid())}]}
        case "tools/call", name if name != "fail":
            return {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
        case "server/discover", _ if "touchy" in faults:
            sys.exit("expected initialize")


for line in sys.stdin:
    request = json.loads(line)
    if "noisy" in faults:
        print('Listening...\n\n{"level": "info"}\n[1]', flush=True)
    if "id" in request:
        if (result := answer(request["method"], request.get("params") or {})) is None:
            message = f"Refused for {os.environ.get('TOKEN')}"
            send(id=request["id"], error={"code": -32601, "message": message})
        else:
            send(id=request["id"], result=result)

if "stubborn" in faults:
    time.sleep(100)
