import pytest

from tests.hosts.script import Script, search
from tests.pages import definitions

strands = pytest.importorskip("strands", reason="Strands has an environment of its own.")


def make(palette, model, fixed=True, **options):
    from palette.hosts.strands import PalettePlugin
    from palette.testing.drivers.strands import ScriptedModel

    plugins = [PalettePlugin(palette, fixed=fixed)]
    return strands.Agent(ScriptedModel(model), plugins=plugins, callback_handler=None, **options)


def test_an_agent_as_a_tool_is_a_child(runtime, load):
    palette, parents = load(), []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))
    helper = make(palette, Script(), name="helper", description="Helps.").as_tool()
    make(palette, Script(("helper", {"input": "Go."})), tools=[helper])("Go.")
    assert [parent is None for parent in parents] == [True, False]


def test_the_example_in_the_docs_searches_and_calls(tmp_path, monkeypatch):
    from palette.testing.drivers.strands import ScriptedModel

    monkeypatch.chdir(tmp_path)
    model = Script(search("double"), ("double", {"number": 21}))
    definitions("strands.md")["with_strands"](ScriptedModel(model))("Go.")
    assert model.steps[-1].result == "42"
