import gc
import weakref

import pytest

from palette import Palette, PaletteConfig
from tests.helpers import CATALOGUE, found, sees, tool

BASELINE = ["read", "tool_search"]


def receivers(runtime):
    return sum(len(signal.receivers) for signal in vars(runtime.signals).values())


def test_agents_old_and_new_start_from_the_baseline(runtime, load, agent):
    load()
    assert sees(runtime, agent) == sees(runtime, runtime.agents.create("new")) == BASELINE


def test_unloading_leaves_nothing(runtime, load, family):
    palette = load()
    palette.search(family[1], "shell")
    palette.unload()
    palette.unload()
    for agent in family:
        assert sees(runtime, agent) == sorted(CATALOGUE)
        assert runtime.restrictions(agent) == []
    assert receivers(runtime) == 0
    with pytest.raises(ValueError, match="not loaded"):
        palette.search(family[1], "shell")
    palette.load()
    assert sees(runtime, family[1]) == BASELINE


def test_a_failed_load_changes_nothing(runtime, load, family):
    changes = []
    runtime.signals.tools_changed.connect(lambda _, **names: changes.append(names))
    with pytest.raises(ValueError, match="not registered: missing"):
        load(always_visible=["missing"])
    assert (sees(runtime, family[0]), changes, receivers(runtime)) == (sorted(CATALOGUE), [], 1)


def test_a_second_palette_is_refused_and_the_first_works_on(runtime, load, agent):
    palette = load()
    with pytest.raises(ValueError, match="tool_search"):
        load()
    assert palette.search(agent, "shell").newly_unlocked == ["bash"]


def test_a_missing_baseline_tool_vetoes_new_agents_until_it_comes(runtime, load):
    load(always_visible=["late"])
    with pytest.raises(ValueError, match="late"):
        runtime.agents.create("a")
    runtime.register(tool("late"))
    assert sees(runtime, runtime.agents.create("a")) == ["late", "tool_search"]


def test_a_disposed_agent_is_forgotten(runtime, load):
    palette = load()
    with runtime.agents.create("a") as agent:
        palette.search(agent, "shell")
    assert palette.unlocked(agent) == []
    agent = weakref.ref(agent)
    gc.collect()
    assert agent() is None
    assert sees(runtime, runtime.agents.create("a")) == BASELINE


def test_an_earlier_receiver_can_equip_an_agent_and_give_it_a_child(runtime):
    palette = Palette(runtime)

    @runtime.signals.agent_created.connect
    def staff(_, agent):
        if agent.parent is None:
            palette.unlock(runtime.agents.create("helper", agent), ["bash"])

    with palette:
        runtime.agents.create("boss")
        assert sees(runtime, "helper") == ["tool_search", "bash"]


def test_a_batch_sees_its_own_tools(runtime, load, agent):
    palette = load(keep=["kept"])
    with runtime.batch():
        runtime.register(tool("kept"))
        runtime.register(tool("scan", "Probe ports."))
        assert "kept" in sees(runtime, agent)
        assert found(palette.search(agent, "ports")) == ["scan"]


def test_without_enforce_a_guessed_tool_runs_but_stays_undeclared(runtime, load, family):
    load(enforce=False)
    assert runtime.execute_sync("bash", {}, family[1]).value == "ran bash"
    assert sees(runtime, family[1]) == BASELINE


def test_calling_a_hidden_tool_says_how_to_load_it(runtime, load, agent):
    load()
    result = runtime.execute_sync("send_mail", {}, agent)
    assert result.error_code == "not_unlocked"
    assert 'tool_search with {"names": ["send_mail"]}' in result.text
    assert runtime.get("send_mail", agent) is None


def test_a_hot_tool_can_be_pinned(runtime, load, agent):
    for name in ("mcp__notes__query", "mcp__notes__erase"):
        runtime.register(tool(name))
    load(always_visible=[], defer=["mcp__*"], keep=["mcp__notes__query", "absent"])
    assert set(sees(runtime, agent)) == {*CATALOGUE, "mcp__notes__query", "tool_search"}


def test_an_unlocked_tool_still_passes_guards(runtime, load, agent):
    load().unlock(agent, ["bash"])
    runtime.guard(lambda call: "no")
    assert runtime.execute_sync("bash", {}, agent).error_code == "denied"


class TestReload:
    def test_agents_and_unlocks_survive_a_reload(self, runtime, load, agent):
        palette = load()
        palette.unlock(agent, ["bash"])
        palette.reload(PaletteConfig(always_visible=["resize"]))
        assert sees(runtime, agent) == ["resize", "tool_search", "bash"]
        assert found(palette.search(agent, "read a file")) == ["read"]

    def test_unlocks_can_be_dropped(self, runtime, load, family):
        palette = load()
        palette.unlock(family[1], ["bash"])
        palette.reload(palette.config, keep_unlocks=False)
        assert [sees(runtime, agent) for agent in family] == [BASELINE] * 3

    def test_a_bad_config_leaves_the_old_one_in_force(self, runtime, load, agent):
        palette = load()
        with pytest.raises(ValueError, match="missing"):
            palette.reload(PaletteConfig(always_visible=["missing"]), keep_unlocks=False)
        assert palette.config.always_visible == ["read"]
        assert sees(runtime, agent) == BASELINE

    def test_a_new_budget_applies_at_once(self, load, agent):
        palette = load()
        palette.unlock(agent, ["bash", "resize"])
        palette.reload(PaletteConfig(max_unlocked=1))
        assert palette.unlocked(agent) == ["resize"]


def test_a_config_that_was_copied_past_validation_changes_nothing(runtime, load, agent):
    palette = load()
    with pytest.raises(ValueError, match="blank"):
        palette.reload(palette.config.model_copy(update={"keep": [""], "enforce": False}))
    assert runtime.execute_sync("bash", {}, agent).error_code == "not_unlocked"


def test_nothing_is_left_of_a_disposed_agent_that_had_a_scope(runtime, load):
    palette = load()
    with runtime.agents.create("tenant") as agent:
        runtime.register(tool("own"), scope=agent)
        palette.search(agent, "own tool")
    reference = weakref.ref(agent)
    del agent
    gc.collect()
    assert reference() is None
