"""A server of the 2025-11-25 protocol that does what the JSON in its argument says."""

import json
import sys
import time

with open(sys.argv[1]) as file:
    SPEC = json.load(file)
subscribed = set()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(tool, params):
    time.sleep(tool.get("sleep", 0))
    if "mark" in tool:
        open(tool["mark"], "w").close()
    if tool.get("exit"):
        sys.exit(1)
    if tool.get("touch") in subscribed:
        send(method="notifications/resources/updated", params={"uri": tool["touch"]})
    if "ask" in tool:
        send(id="q", method="elicitation/create", params=tool["ask"])
        params = json.loads(sys.stdin.readline())["result"]
    echo = {"content": [{"type": "text", "text": json.dumps(params)}]}
    return {"error": tool["error"]} if "error" in tool else {"result": tool.get("result", echo)}


def answer(method, params):
    tools, texts = SPEC.get("tools", {}), SPEC.get("resources", {})
    match method:
        case "initialize":
            can = {"tools": {}, "resources": {"subscribe": True}}
            about = {"name": "scripted", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": can, "serverInfo": about}
        case "tools/list":
            plain = {"inputSchema": {"type": "object"}}
            listed = [{"name": n, "_meta": t.get("_meta", {}), **plain} for n, t in tools.items()]
            result = {"tools": listed}
        case "tools/call":
            return call(tools[params["name"]], params)
        case "resources/list":
            result = {"resources": [{"uri": uri, "name": uri} for uri in texts]}
        case "resources/read":
            result = {"contents": [{"uri": params["uri"], "text": texts[params["uri"]]}]}
        case "resources/subscribe":
            subscribed.add(params["uri"])
            result = {}
        case _:
            return {"error": {"code": -32601, "message": "Unknown"}}
    return {"result": result}


while line := sys.stdin.readline():
    if {"id", "method"} <= (request := json.loads(line)).keys():
        send(id=request["id"], **answer(request["method"], request.get("params") or {}))
