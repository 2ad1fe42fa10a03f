"""What a session declares survives OpenAI's strict mode and llama.cpp's grammars."""

import json

import pytest
from jsonschema_rs import is_valid

from palette import Session
from tests.helpers import schema, tool


def closed(node):
    """Does to a schema what a host does for strict mode."""
    if isinstance(node, list):
        return [*map(closed, node)]
    if not isinstance(node, dict):
        return node
    node = {key: closed(value) for key, value in node.items()}
    if node.get("type") == "object":
        node |= {"additionalProperties": False, "required": [*node.get("properties", ())]}
    return node


def test_tool_call_carries_arguments_in_strict_mode(runtime, load, agent):
    runtime.register(tool("echo", handler=lambda call: call.arguments))
    (palette := load()).unlock(agent, ["echo"])
    session = Session(palette, agent, fixed=True)
    sent = {"name": "echo", "arguments": json.dumps({"to": ["ops"]})}
    assert is_valid(closed(session.schemas()[-1].inlined_parameters()), sent)
    assert session.call_sync("tool_call", sent).value == {"to": ["ops"]}


@pytest.mark.parametrize(
    ("keyword", "value", "wrong", "is_kept"),
    [
        ("pattern", "^=", "SUM", False),
        ("pattern", r"^[A-Z]+-\d+$", "x", False),
        ("pattern", "^(?!x).+$", "x", False),
        ("pattern", "^a$|^b$", "x", False),
        ("pattern", "^a{2000}$", "x", False),
        ("maxLength", 8192, "x" * 9000, False),
        ("pattern", r"^[a-z0-9_]{1,40}\.(png|gif)$", "x", True),
        ("maxLength", 10, "x" * 11, True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_constraint_that_breaks_a_grammar_is_described_and_still_checked(
    runtime, load, agent, keyword, value, wrong, is_kept
):
    text = {"type": "string", "description": "A text.", keyword: value}
    runtime.register(tool("edit", parameters=schema(texts={"type": "array", "items": text})))
    session = Session(load(keep=["edit"]), agent)
    declared = session.schemas()[0].parameters["properties"]["texts"]["items"]
    described = {"type": "string", "description": f"A text. ({keyword}: {value})"}
    assert declared == (text if is_kept else described)
    assert session.call_sync("edit", {"texts": [wrong]}).error_code == "invalid_arguments"
