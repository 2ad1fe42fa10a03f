"""What only the Claude Agent SDK has. `tests/hosts/test_every_adapter.py` has the rest."""

import json

import claude_agent_sdk as sdk
import pytest

from palette import Ask
from palette.hosts.claude_agent import PaletteServer
from palette.testing.drivers.live import Scenario
from tests.external.claude_agent import PREFIX, only_path, play
from tests.external.messages_api import ScriptedApi, claude_environment, last_result
from tests.helpers import tool
from tests.hosts.script import ROUTES, Script, search
from tests.pages import definitions

pytestmark = [pytest.mark.external, pytest.mark.offline]


async def test_sub_agents_are_children_and_stay_apart(runtime, load):
    def delegate(kind):
        given = {"description": kind, "prompt": "Go.", "subagent_type": kind}
        return "Agent", {**given, "run_in_background": False}

    scripts = {
        "You find.": Script(search("bash"), ("bash", {})),
        "You guess.": Script(("bash", {}), search("resize")),
        "": Script(delegate("finder"), delegate("guesser"), ("bash", {})),
    }
    parents = []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))

    async def model(step):
        return await next(each for key, each in scripts.items() if key in step.system)(step)

    agents = {
        "finder": sdk.AgentDefinition("Finds.", "You find.", tools=[PREFIX + "bash"]),
        "guesser": sdk.AgentDefinition(
            "Guesses.", "You guess.", disallowedTools=[PREFIX + "resize"]
        ),
    }
    await play(
        Scenario(load(), model),
        agents=agents,
        tools=["Agent"],
        allowed_tools=["Agent", "mcp__palette"],
    )
    finder, guesser, lead = ([step.result for step in each.steps] for each in scripts.values())
    assert finder[-1] == "ran bash" and "not loaded" in lead[-1]
    assert "not loaded" in guesser[1] and "No tool is named: resize" in guesser[2]
    assert parents[0] is None and parents[1] is parents[2] is not None


async def test_allowed_and_disallowed_tools_go_by_the_real_name(load):
    names = ("bash", "resize", "send_mail")
    model = Script(search(*names), *map(ROUTES["tool_call"], names))
    allowed = [PREFIX + name for name in ("bash", "send_mail")]
    await play(Scenario(load(), model), allowed_tools=allowed, disallowed_tools=[PREFIX + "send_*"])
    assert "No tool is named: send_mail" in model.steps[1].result
    assert ["ran " in step.result for step in model.steps[2:]] == [True, False, False]


async def test_can_use_tool_is_asked_under_the_real_name_also_for_an_ask(runtime, load):
    asked = []

    async def can_use(name, arguments, context):
        asked.append((name, arguments))
        return (
            sdk.PermissionResultDeny() if name.endswith("resize") else sdk.PermissionResultAllow()
        )

    runtime.guard(lambda call: Ask("Sure?") if call.name == "bash" else None)
    model = Script(search("bash", "resize"), ("resize", {"by": 2}), ("bash", {}))
    await play(Scenario(load(), model), allowed_tools=[PREFIX + "bash"], can_use_tool=can_use)
    assert asked == [(PREFIX + "resize", {"by": 2}), (PREFIX + "bash", {})]
    assert ["ran " in step.result for step in model.steps[2:]] == [False, True]


async def test_a_settings_files_rules_hold_or_refuse_with_the_fix(runtime, load):
    runtime.register(tool("mcp__git__push"))
    rules = {"permissions": {"deny": ["mcp__git"], "ask": [PREFIX + "bash"]}}
    model = Script(search("bash", "mcp__git__push"), ("bash", {}))
    await play(Scenario(load(), model), settings=json.dumps(rules))
    assert "No tool is named: mcp__git__push" in model.steps[1].result
    assert "move it to" in model.steps[2].result


@pytest.mark.parametrize("state", ["{}", {"version": 99}])
def test_a_bad_state_is_refused_and_leaves_no_agent(runtime, load, state):
    options = sdk.ClaudeAgentOptions(setting_sources=[])
    with pytest.raises(ValueError, match="state"), PaletteServer(load(), options, state=state):
        pass
    assert not [*runtime.agents]


async def test_the_example_in_the_docs_searches_and_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [search("double"), ROUTES["tool_call"]("double", number=21)]
    results = []

    def respond(body):
        results.append(last_result(body))
        return [(PREFIX + name, given) for name, given in calls[len(results) - 1 :][:1]]

    with ScriptedApi(respond) as api, only_path():
        await definitions("claude-agent.md")["with_claude"](env=claude_environment(tmp_path, api))
    assert results[-1] == "42"
