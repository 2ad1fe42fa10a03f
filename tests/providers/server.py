"""A provider on loopback. It gives scripted replies, and rejects what the real ones are said to."""

import base64
import json
import re
import struct
from http.server import BaseHTTPRequestHandler
from itertools import pairwise

from tests.loopback import LoopbackServer


def check_tool(name, schema, *, keys=False, items=False):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"illegal name {name}"
    assert schema["type"] == "object" and "properties" in schema, "the root is no object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, "combinator at the root"
    stack = [schema]
    while stack:
        if isinstance(node := stack.pop(), dict):
            properties = node.get("properties", {})
            assert not items or node.get("type") != "array" or "items" in node, "no items"
            assert not keys or all(re.fullmatch(r"[\w.-]{1,64}", k, re.A) for k in properties)
            stack += [*properties.values(), node.get("items"), *node.get("anyOf", ())]


def check_distinct(names):
    assert all(names), "a name or id is missing"
    assert len(set(names)) == len(names), "names repeat"


def check_arguments(text):
    """Ollama, llama.cpp and vLLM parse the arguments in a history."""
    assert isinstance(json.loads(text), dict), "arguments are no object"


def check_anthropic(body, before):
    names = [tool["name"] for tool in body["tools"]]
    check_distinct(names)
    for tool in body["tools"]:
        check_tool(tool["name"], tool["input_schema"], keys=True)
    assert not all(tool.get("defer_loading") for tool in body["tools"]), "all are deferred"
    assert not any("cache_control" in t and t.get("defer_loading") for t in body["tools"])
    if before:
        known = {tool["name"] for tool in before["tools"]}
        kept = [tool for tool in body["tools"] if tool["name"] in known]
        added = [tool for tool in body["tools"] if tool["name"] not in known]
        assert body.get("system") == before.get("system"), "system changed"
        assert json.dumps(kept) == json.dumps(before["tools"]), "tools changed"
        assert all(tool.get("defer_loading") for tool in added), "the prefix has grown"
        assert body["messages"][: len(before["messages"])] == before["messages"]
    asked = []
    for message in body["messages"]:
        assert message["content"], "a message is empty"
        blocks = message["content"] if isinstance(message["content"], list) else []
        kinds = [block["type"] for block in blocks]
        assert "tool_result" not in kinds or set(kinds) == {"tool_result"}, "text after results"
        declined = kinds[: kinds.index("fallback")] if "fallback" in kinds else []
        assert not {"tool_use", "thinking"} & set(declined), "a declined model's blocks"
        assert all(isinstance(b["input"], dict) for b in blocks if b["type"] == "tool_use")
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert [result["tool_use_id"] for result in results] == asked, "a call has no result"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        check_distinct(asked)
        for parts in (result["content"] for result in results):
            references = [part["tool_name"] for part in parts if part["type"] == "tool_reference"]
            assert set(references) <= set(names), "a reference dangles"
            assert len(references) in (0, len(parts)), "text beside a reference"
            assert all(part["text"].strip() for part in parts if part["type"] == "text")

    sides = [*png_sides(body["messages"])]
    assert len(sides) <= 20 or max(sides) <= 2000, "a large image among many"


def png_sides(node):
    if isinstance(node, dict) and node.get("type") == "image":
        yield max(struct.unpack_from(">II", base64.b64decode(node["source"]["data"]), 16))
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from png_sides(child)


def check_chat(body, before):
    assert len(body["tools"]) <= 128, "too many tools"
    assert "defer_loading" not in json.dumps(body)
    check_distinct([tool["function"]["name"] for tool in body["tools"]])
    for tool in body["tools"]:
        check_tool(tool["function"]["name"], tool["function"]["parameters"], items=True)
    asked = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    assert asked == [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
    for calls in (message.get("tool_calls", ()) for message in body["messages"]):
        check_distinct([call["id"] for call in calls])
        for call in calls:
            check_arguments(call["function"]["arguments"])


def check_responses(body, before):
    items = body["input"]
    for tool in (*body["tools"], *(tool for item in items for tool in item.get("tools", ()))):
        if tool["type"] == "tool_search":
            assert tool["description"] and tool["execution"] == "client"
        else:
            check_tool(tool["name"], tool["parameters"], items=True)
            assert tool["strict"] is False
    for call, output in (("function_call",) * 2, ("tool_search_call", "tool_search")):
        asked = [item["call_id"] for item in items if item.get("type") == call]
        assert asked == [i["call_id"] for i in items if i.get("type") == f"{output}_output"]
    for item in (item for item in items if item.get("type") == "function_call"):
        assert "namespace" in item
        check_arguments(item["arguments"])
    for item, after in pairwise(items):
        is_open_call = item.get("type") in ("function_call", "tool_search_call")
        assert not (is_open_call and after.get("role") == "user"), "a user's text inside a turn"


def check_gemini(body, before):
    [functions] = [tool["functionDeclarations"] for tool in body["tools"]]
    assert len(functions) <= 512, "too many tools"
    check_distinct([each["name"] for each in functions])
    for each in functions:
        schema = each.get("parametersJsonSchema") or each["parameters_json_schema"]
        check_tool(each["name"], schema, items=True)
    asked = []
    for content in body["contents"]:
        parts = content["parts"]
        assert [p["functionResponse"]["name"] for p in parts if "functionResponse" in p] == asked
        asked = [p["functionCall"]["name"] for p in parts if "functionCall" in p]
        assert not asked or "thoughtSignature" in parts[0], "the signature is lost"


CHECKS = {
    "scripted:generateContent": check_gemini,
    "messages": check_anthropic,
    "completions": check_chat,
    "responses": check_responses,
}


class Provider(LoopbackServer):
    def __init__(self):
        self.replies, self.requests = [], []
        super().__init__(_Handler)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        requests = self.server.requests
        try:
            CHECKS[self.path.rpartition("/")[2]](body, requests[-1] if requests else None)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            self._send(400, {"error": {"message": repr(error)}})
        else:
            requests.append(body)
            self._send(200, self.server.replies.pop(0))

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
