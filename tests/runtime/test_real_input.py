"""Imperfect arguments from models, non-standard schemas, and input that is costly to check."""

import asyncio
import itertools
import subprocess
import sys
from functools import partial, wraps
from typing import Annotated, Literal

import numpy as np
import pytest
from fastapi import Depends
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from pydantic_core import to_json

from palette import ImageContent, Palette, Session, TextContent, Tool, ToolError, ToolRuntime
from palette.providers import AnthropicTools

pytestmark = pytest.mark.slow

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def obj(**properties):
    return {"type": "object", "properties": properties}


def echo(schema):
    runtime = ToolRuntime()
    runtime.register(Tool(name="echo", parameters=schema, handler=lambda call: call.arguments))
    return runtime


def run(schema, arguments):
    return echo(schema).execute_sync("echo", arguments)


def returning(handler):
    runtime = ToolRuntime()
    runtime.register(Tool.from_function(handler, name="give"))
    return runtime.execute_sync("give")


TAGGED = {
    "anyOf": [obj(op={"const": "is"}, value=STRING), obj(op={"const": "over"}, value=INTEGER)]
}
ISSUE = obj(
    ref=STRING,
    count=INTEGER,
    ratio={"type": "number"},
    open={"type": "boolean"},
    note={"type": ["string", "null"]},
    labels={"type": "array", "items": STRING},
    rows={"type": "array", "items": {"$ref": "#"}},
    filter=TAGGED,
    limit={"anyOf": [INTEGER, {"type": "string", "enum": ["all", "0"]}]},
    owner={
        "anyOf": [obj(id=INTEGER) | {"required": ["org"]}, obj(id=STRING) | {"required": ["x"]}]
    },
    sizes={"patternProperties": {"^x": INTEGER}},
    mode={"if": {"required": ["fast"]}, "then": obj(fast=INTEGER)},
) | {"required": ["ref"]}


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        ({"count": None, "note": None}, {"note": None}),
        ({"count": "5", "ratio": "0.5", "open": "true"}, {"count": 5, "ratio": 0.5, "open": True}),
        ({"labels": '["b", "5"]', "note": "null"}, {"labels": ["b", "5"], "note": "null"}),
        ({"rows": '[{"ref": "1", "count": "2"}]'}, {"rows": [{"ref": "1", "count": 2}]}),
        ({"filter": {"op": "over", "value": "3"}}, {"filter": {"op": "over", "value": 3}}),
        ({"limit": "5", "count": "null"}, {"limit": 5}),
        ({"limit": "0", "labels": '"[]"'}, {"limit": "0", "labels": []}),
        ({"owner": {"org": "a", "id": "5"}}, {"owner": {"org": "a", "id": 5}}),
        ({"sizes": {"xl": "3"}, "mode": {"fast": "1"}}, {"sizes": {"xl": 3}, "mode": {"fast": 1}}),
    ],
)
def test_arguments_are_coerced_without_loss_and_every_hook_sees_the_result(sent, got):
    runtime, seen = echo(ISSUE), []
    runtime.guard(lambda call: seen.append(dict(call.arguments)))
    runtime.around(lambda call, proceed: seen.append(dict(call.arguments)) or proceed(call))
    assert runtime.execute_sync("echo", {"ref": "7", **sent}).value == {"ref": "7", **got}
    assert seen == [{"ref": "7", **got}] * 2


@pytest.mark.parametrize(
    "sent",
    [
        {"ref": None},
        {"count": "007"},
        {"count": "1.5"},
        {"ratio": "0.12345678901234567890123"},
        {"labels": "b"},
    ],
)
def test_arguments_that_would_need_a_guess_are_refused(sent):
    assert run(ISSUE, {"ref": "a", **sent}).error_code == "invalid_arguments"


leaves = st.none() | st.booleans() | st.integers() | st.sampled_from(["5", "x", "[]", "over", "{}"])
keys = st.sampled_from([*ISSUE["properties"], "op", "value"])
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(keys, inner, max_size=3)
        | inner.map(lambda value: to_json(value).decode())
    ),
)


@given(st.dictionaries(keys, values, max_size=2))
def test_any_arguments_are_refused_or_coerced_to_valid_arguments(sent):
    result = run(ISSUE, {"ref": "a", **sent})
    assert result.error_code in (None, "invalid_arguments")
    if not result.is_error:
        assert run(ISSUE, result.value).value == result.value


async def test_tool_search_and_session_resolve_coerce_arguments_too():
    with Palette(runtime := echo(ISSUE)) as palette:
        session = Session(palette, runtime.agents.create("agent"), fixed=True)
        assert not (
            await session.call("tool_search", {"names": '["echo"]', "query": None})
        ).is_error
        wrapped = {"name": "echo", "arguments": {"ref": "a", "count": "5"}}
        assert session.resolve("tool_call", wrapped) == ("echo", {"ref": "a", "count": 5})


@pytest.mark.parametrize(
    "wrong",
    [
        "create_issue",
        "createIssue",
        "github.create_issue",
        "create_isue",
        "create_issue<|channel|>commentary",
    ],
)
def test_a_nearly_right_name_gets_a_suggestion_unless_the_tool_is_forbidden(wrong):
    runtime, name = ToolRuntime(), "mcp__github__create_issue"
    runtime.register(Tool(name=name, handler=lambda call: "ran"))
    with Palette(runtime):
        free, bound = runtime.agents.create("free"), runtime.agents.create("bound")
        runtime.restrict(bound, deny=[name])
        told, kept = free.execute_sync(wrong), bound.execute_sync(wrong)
    assert told.error_code == kept.error_code == "unknown_tool"
    assert name in told.text and name not in kept.text


@pytest.mark.parametrize(
    ("spec", "good", "bad"),
    [
        ({"type": "object", "properties": []}, {}, 1),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [INTEGER], "nullable": True}, None, "b"),
        ({"type": "string", "pattern": "^a[^]*$"}, "a\nb", "b"),
        ({"type": "string", "pattern": r"^[\w-.[]+$"}, "a-[.", "!"),
        ({"type": "array", "items": [STRING], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        (obj(a={"type": "integer", "required": True}), {"a": 1}, {}),
        ({"type": "STRING", "x-nullable": True}, None, 1),
        ({"type": "int", "minimum": "1", "enum": None, "examples": {"one": 1}}, 1, 0),
        ({"type": "object", "properties": None, "required": {}}, {}, 1),
        ({"required": ["a", "a"], "$id": "#/properties/x"}, {"a": 1}, {}),
        ({"pattern": r"\A{{[^\ud800-\udfff]{1,2}}}\Z"}, "{{a}}", "{{😀}}"),
        ({"patternProperties": {"^[^]*$": INTEGER}}, {"a": 1}, {"a": "b"}),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
    ],
)
def test_old_dialects_keep_their_meaning_in_validation_and_in_requests(spec, good, bad):
    sent = as_sent(obj(x=spec))
    assert sent["properties"]["x"] != spec
    for schema in (obj(x=spec), sent):
        assert run(schema, {"x": good}).value == {"x": good}
        assert run(schema, {"x": bad}).error_code == "invalid_arguments"


def as_sent(schema):
    """In the formats that llama.cpp serves, most patterns move into the description."""
    with Palette(runtime := echo(schema)) as palette:
        palette.unlock(agent := runtime.agents.create("agent"), ["echo"])
        declared = AnthropicTools(palette, agent).declare()
    return next(each["input_schema"] for each in declared if each["name"] == "echo")


def sent_pattern(pattern):
    return as_sent(obj(x={"pattern": pattern}))["properties"]["x"]["pattern"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("^a[^]*$", r"^a[\s\S]*$"),
        (r"\Aa{,2}\Z", "^a{0,2}$"),
        (r"^[\w-.[]+$", r"^[\w\-.\[]+$"),
        ('^[^]"]+$', r'^[^\]"]+$'),
        ("{id}", r"\{id\}"),
    ],
)
def test_a_provider_gets_a_pattern_that_every_engine_reads(written, sent):
    assert sent_pattern(written) == sent


@pytest.mark.parametrize(
    "pattern", [r"^[\w-]{1,8}$", r"^\p{Script=Greek}+$", "^[[:alpha:]]+$", r"^(?=.*\d)\$\{"]
)
def test_a_usual_pattern_is_sent_as_it_was_written(pattern):
    assert sent_pattern(pattern) == pattern


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"(?=.*\d)(?=.*[a-z])", "a1" * 100_000, "a"),
        (r"^(?!-)\d+$", "12", "12\n"),
        (r"^(?!-)\d+$", "12", "١٢"),
        (r"^(?<c>\p{L})\k<c>$", "éé", "éa"),
        (r"\bend\b", "a " * 100_000 + "end", "bend"),
    ],
    ids=range(5),
)
def test_a_pattern_that_backtracks_keeps_its_meaning(pattern, good, bad):
    schema = obj(x={"type": "string", "pattern": pattern})
    assert run(schema, {"x": good}).value == {"x": good}
    assert "does not match" in run(schema, {"x": bad}).text


@pytest.mark.parametrize("pattern", [r"(?=.*\d)(?=.*[a-z])", r"^(?:(?!.*no).)*$", "^(?=(a+)+b)"])
@pytest.mark.parametrize("negated", [False, True])
async def test_a_slow_pattern_times_out_without_blocking_the_loop(pattern, negated):
    spec = {"not": {"pattern": pattern}} if negated else {"pattern": pattern}
    runtime, turns = echo(obj(x={"items": spec})), 0
    call = asyncio.create_task(runtime.execute("echo", {"x": ["a" * 200_000] * 20}))
    while not call.done():
        await asyncio.sleep(0)
        turns += 1
    assert "too long to check" in call.result().text and turns > 20


def test_text_in_annotated_describes_a_parameter():
    def look(path: Annotated[str, "Where to look"]): ...

    assert Tool.from_function(look).parameters["properties"]["path"] == {
        "type": "string",
        "description": "Where to look",
    }


def test_a_handler_may_return_blocks_async_generators_and_lone_surrogates():
    blocks = [TextContent(text="A cat."), ImageContent(data="AAAA", mime_type="image/png")]

    async def count():
        for number in range(3):
            yield number

    assert returning(lambda: blocks).content == (*blocks,)
    assert returning(count).value == [0, 1, 2]
    assert returning(lambda: {"text": "hi \ud83d"}).value == {"text": "hi ?"}


def test_an_endless_or_huge_result_is_an_error():
    megabyte = "x" * 1_000_000
    assert "Ask for less" in returning(lambda: {"rows": itertools.repeat(megabyte)}).text
    assert "Ask for less" in returning(lambda: [megabyte] * 300).text


COSTLY = """
import itertools, resource
from typing import Literal
from pydantic import BaseModel
from palette import Tool, ToolRuntime

class Eq(BaseModel):
    op: Literal["eq"]
    value: int
class And(BaseModel):
    op: Literal["and"]
    args: "list[Eq | And | Or]"
class Or(BaseModel):
    op: Literal["or"]
    args: "list[Eq | And | Or]"

def find(where: Eq | And | Or | None = None, ids: list[int] = [], n: int = 0): return "ran"
def endless(): return itertools.count()
def tree(depth, value):
    node = {"op": "eq", "value": value}
    for _ in range(depth):
        node = {"args": [node], "op": "or"}
    return {"where": node}

runtime = ToolRuntime()
runtime.tool(find), runtime.tool(endless)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
for arguments in (
    tree(14, "x"), tree(60, "x"), tree(60, 1), tree(5000, 1),
    {"where": {"op": "or", "args": [tree(13, 1)["where"]] * 1000}},
    {"ids": ["x"] * 1_000_000}, {"n": "x" * 200_000_000}, tree(10, "1"),
):
    print(runtime.execute_sync("find", arguments).error_code)
print(runtime.execute_sync("endless").error_code)
"""


def test_small_inputs_stay_under_a_cap_on_memory_and_time():
    done = subprocess.run([sys.executable, "-c", COSTLY], capture_output=True, text=True)
    assert done.stdout.split() == [*["invalid_arguments"] * 7, "None", "failed"], done.stderr


def test_a_web_frameworks_dependency_is_not_left_to_the_model():
    def orders(user: Annotated[str, Depends(lambda: "me")]): ...

    with pytest.raises(ValueError, match="user is a dependency"):
        Tool.from_function(orders)
    assert Tool.from_function(partial(orders, user="me")).parameters["properties"] == {}


class Leaf(BaseModel):
    op: Literal["leaf"]


class Not(BaseModel):
    op: Literal["not"]
    of: "Annotated[Leaf | Not | Maybe, Field(discriminator='op')]"


class Maybe(Not):
    op: Literal["maybe"]


def test_a_union_may_be_deep_if_it_has_a_discriminator_and_wide_in_any_case():
    def count(nodes: list[Leaf | Not | Maybe]):
        return len(nodes)

    runtime, node = ToolRuntime(), {"op": "leaf"}
    runtime.tool(count)
    assert runtime.execute_sync("count", {"nodes": [node] * 80_000}).value == 80_000
    for _ in range(60):
        node = {"op": "not", "of": node}
    assert runtime.execute_sync("count", {"nodes": [node]}).value == 1


def test_a_decorator_gets_the_arguments_by_name():
    def remove(flag: bool, /, path: Annotated[str, "What to remove"] | None = None): ...

    runtime = ToolRuntime()
    runtime.tool(wraps(remove)(lambda *args, **named: [args, named]))
    assert runtime.get("remove").parameters["properties"]["path"]["description"] == "What to remove"
    result = runtime.execute_sync("remove", {"flag": True, "path": "/etc"})
    assert result.value == [[True], {"path": "/etc"}]


def test_views_ranges_and_numpy_values_are_json():
    value = [{"a": 1}.keys(), range(2), np.int64(3), np.zeros(1)]
    assert returning(lambda: value).value == [["a"], [0, 1], 3, [0.0]]


def test_a_huge_exception_message_does_not_make_a_huge_result():
    def fail():
        raise ToolError("x" * 1_000_000)

    assert 10_000 < len(returning(fail).text) < 21_000


@pytest.mark.parametrize("draft", ["draft-03", "draft-04", "another"])
def test_a_schema_that_declares_an_old_or_unknown_draft_still_validates(draft):
    schema = obj(a=INTEGER) | {"$schema": f"http://json-schema.org/{draft}/schema#", "required": []}
    assert [run(schema, {"a": a}).error_code for a in (1, "x")] == [None, "invalid_arguments"]
