"""Whatever comes in gives an answer or a ValueError. HYPOTHESIS_PROFILE=fuzz tries harder."""

import json
import re

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from palette import Palette, PaletteConfig
from palette.files import read_document
from palette.mcp.config import read_servers
from tests.helpers import CATALOGUE, runtime_with, tool
from tests.strategies import JSON, NODES, TEXT

pytestmark = pytest.mark.slow

SETTINGS = st.dictionaries(st.sampled_from([*PaletteConfig.model_fields, "tool"]), JSON, max_size=3)
ENTRY_KEYS = ["type", "command", "args", "env", "cwd", "url", "headers", "envFile", "env_vars"]
ENTRIES = st.dictionaries(st.sampled_from(ENTRY_KEYS), JSON | st.lists(TEXT), max_size=4)


@given(st.fixed_dictionaries({}, optional={"query": TEXT | JSON, "names": st.lists(TEXT) | JSON}))
def test_any_search_is_answered_or_called_invalid(arguments):
    runtime = runtime_with(*(tool(*entry) for entry in CATALOGUE.items()))
    with Palette(runtime), runtime.agents.create("agent") as agent:
        result = runtime.execute_sync("tool_search", arguments, agent)
    assert result.error_code in (None, "invalid_arguments")


@given(st.text("ab*?[", min_size=1, max_size=8), st.text("ab?[", min_size=1, max_size=8))
def test_a_pattern_means_what_its_regex_does(pattern, name):
    runtime = runtime_with(tool(name))
    runtime.restrict(agent := runtime.agents.create("agent"), allow=[pattern])
    regex = ".*".join(map(re.escape, pattern.split("*")))
    assert bool(runtime.schemas(agent)) == bool(re.fullmatch(regex, name))


@given(NODES, JSON)
def test_any_schema_and_arguments_give_a_result(node, value):
    runtime = runtime_with(tool("any", parameters={"properties": {"a": node}}))
    result = runtime.execute_sync("any", {"a": value})
    assert result.error_code in (None, "invalid_arguments") or "is broken" in result.text


@given(document=SETTINGS | JSON, text=TEXT)
def test_any_settings_file_is_read_or_named(tmp_path_factory, document, text):
    folder = tmp_path_factory.getbasetemp()
    texts = {"json": json.dumps(document), "yaml": yaml.safe_dump(document)}
    for suffix, content in (*texts.items(), *((each, text) for each in ("json", "yaml", "toml"))):
        (path := folder / f"fuzz.{suffix}").write_text(content, "utf-8", errors="replace")
        try:
            assert PaletteConfig.from_file(path).max_results > 0
        except ValueError as error:
            assert str(error).startswith(str(path))


@given(document=JSON)
@example(document={"a": ['//",]', "\\", "/*", ", }"]})
def test_comments_and_trailing_commas_change_no_value(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "fuzz.jsonc"
    path.write_text(f'/* " */ [{json.dumps(document)}, // ]\n]')
    assert json.dumps(read_document(path)) == json.dumps([document])


@given(ENTRIES | JSON)
def test_any_server_entry_costs_only_itself(entry):
    assert "good" in read_servers({"servers": {"any": entry, "good": {"command": "x"}}})
