"""Outsized input works, or is refused with its cause."""

import pytest

from palette import PaletteConfig
from palette.code_mode import CodeMode
from palette.providers import AnthropicTools
from tests.helpers import found, schema, sees, tool


def chain(length, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return schema(a={"$ref": "#/$defs/d0"}) | {"$defs": links | {f"d{length}": {"type": "string"}}}


def nested(depth):
    node = {}
    for _ in range(depth):
        node = schema(a=node)
    return node


def test_a_description_of_10_mb_is_found_and_cut(runtime, load, agent):
    runtime.register(tool("huge", "bake bread " * 1_000_000))
    result = load().search(agent, "bread")
    assert found(result) == ["huge"] and len(result.text) < 500


def test_a_schema_1000_deep_is_refused():
    with pytest.raises(ValueError, match="nested over 100 levels"):
        tool("deep", parameters=nested(1000))


def test_arguments_1000_deep_are_refused(runtime):
    assert runtime.execute_sync("read", nested(1000)).error_code == "invalid_arguments"


@pytest.mark.parametrize(
    ("parameters", "outcome"),
    [
        (schema(a={"$ref": "#"}), 'not of type "object"'),
        (chain(40, lambda ref: schema(a=ref, b=ref)), 'not of type "object"'),
        (chain(50, lambda ref: ref), 'not of type "string"'),
        ({"$ref": "#"}, "go in a circle"),
        (chain(1000, lambda ref: ref), "chain of over 100"),
        (chain(40, lambda ref: {"anyOf": [ref, ref]}), "expand to over 20,000"),
        (chain(6000, lambda ref: schema(a=ref)), "over 5,000 targets"),
    ],
    ids=["recursive", "wide tree", "chain", "circle", "long chain", "bomb", "many"],
)
def test_references_work_or_cost_only_their_tool(runtime, load, agent, parameters, outcome):
    runtime.register(tool("tangle", parameters=parameters))
    palette = load()
    assert found(palette.search(agent, "tangle")) == ["tangle"]
    assert outcome in runtime.execute_sync("tangle", {"a": 1}, agent).text
    assert "read" in [each["name"] for each in AnthropicTools(palette, agent).declare()]
    with CodeMode(runtime) as code:
        assert "def tangle" in code.sdk(agent)


def test_a_pattern_of_50_stars_does_not_backtrack(runtime, load, agent):
    runtime.register(tool("a" * 250))
    load(keep=["*a" * 50 + "*b", "*a" * 251])
    assert sees(runtime, agent) == ["read", "tool_search"]


def test_100_000_names_are_refused(runtime, load, agent):
    load()
    result = runtime.execute_sync("tool_search", {"names": [*map(str, range(100_000))]}, agent)
    assert result.is_error and "over 256 entries" in result.text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "bomb.yaml",
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expand",
        ),
        ("deep.json", "[" * 100_000, "nested too deeply"),
        ("deep.yaml", "[" * 5000, "nested too deeply"),
        ("open.json", '"' + '\\"' * 500_000, "Unterminated string"),
        ("open.jsonc", "/* " * 500_000, "Expecting value"),
        ("large.toml", "#" * 1_000_001, "larger than the limit"),
    ],
    ids=lambda value: value[:10],
)
def test_an_outsized_settings_file_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        PaletteConfig.from_file(tmp_path / name)


def test_a_result_that_shares_its_parts_is_counted_without_being_unfolded(runtime):
    part = ["x"]
    for _ in range(40):
        part = [part, part]
    runtime.register(tool("dump", handler=lambda call: part))
    assert "is over" in runtime.execute_sync("dump").text
