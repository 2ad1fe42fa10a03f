import ast
import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st

from palette.code_mode import CodeMode
from tests.helpers import python, runtime_with, schema, tool
from tests.strategies import NAMES, NODES, TEXT


def sdk_of(*tools):
    return CodeMode(runtime_with(*tools)).sdk()


def defined(sdk):
    return [n.name for n in ast.walk(ast.parse(sdk)) if isinstance(n, ast.AsyncFunctionDef)]


def test_the_stubs_cover_exactly_the_tools_that_the_agent_sees(runtime, load, agent):
    with CodeMode(runtime) as code:
        palette = load()
        assert defined(code.sdk(agent)) == ["read", "tool_search"]
        assert palette.search(agent, "run code shell").newly_unlocked == ["bash"]
        assert defined(code.sdk(agent)) == ["read", "tool_search", "bash"]


@pytest.mark.slow
def test_a_type_checker_accepts_right_calls_and_refuses_wrong_ones(tmp_path):
    pytest.importorskip("mypy")
    node = schema(
        ["size"], size={"type": "integer"}, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}
    )
    tools = [
        tool("list", parameters=schema(order={"enum": ["up", "down"]})),
        tool("send-mail", parameters=schema(["from"], **{"from": {"type": "string"}, "self": {}})),
        tool("walk", parameters=schema(tags={"type": "array"}), output_schema=node),
        *(tool(f"odd-{number}") for number in range(150)),
    ]
    program = """
async def main() -> int:
    await tools["list"](order="up")
    await tools["list"](order="left")  # type: ignore[arg-type]
    await tools["send-mail"](**{"from": "me"})
    await tools["send-mail"]()  # type: ignore[call-arg]
    after = (await tools.walk(tags=[1]))["next"]
    return after["size"] if after else 0
"""
    (tmp_path / "program.py").write_text(sdk_of(*tools) + program)
    run = python("-m", "mypy", "--strict", "program.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("text", ['"""\nraise SystemExit\n"""', "ends in \\", 'a "quote"', '""""'])
def test_a_description_stays_in_its_docstring(text):
    sdk = {}
    exec(sdk_of(tool("t", text)), sdk)
    assert inspect.getdoc(sdk["Tools"].t).strip() == text


def test_a_huge_output_schema_keeps_only_its_top_levels():
    leaf = schema(**{f"field{n}": {"type": "string"} for n in range(100)})
    sdk = sdk_of(tool("t", output_schema=schema(**{f"part{n}": leaf for n in range(20)})))
    assert "'part19': NotRequired[dict[str, Any]]" in sdk
    assert len(sdk) < 3000


@given(st.dictionaries(NAMES.filter("run_code".__ne__), st.tuples(TEXT, NODES, NODES), max_size=3))
def test_any_tools_give_valid_python_and_the_same_bytes(specs):
    tools = [tool(n, d, parameters=p, output_schema=o) for n, (d, p, o) in specs.items()]
    sdk = sdk_of(*tools)
    exec(sdk, {})
    assert len(defined(sdk)) == len(tools)
    assert sdk == sdk_of(*reversed(tools))
