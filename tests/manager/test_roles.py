"""Restrictions by a function of the tool, and by a short name."""

import pytest

from tests.helpers import found, sees, tool

READS = {"annotations": {"readOnlyHint": True}}


def is_read_only(tool):
    return (tool.annotations or {}).get("readOnlyHint")


@pytest.mark.parametrize("rule", [{"allow": is_read_only}, {"deny": lambda t: not is_read_only(t)}])
def test_a_role_holds_below_and_follows_tools_that_come_and_change(runtime, load, agent, rule):
    palette = load()
    runtime.restrict(agent, **rule)
    child = runtime.agents.create("child", agent)
    with runtime.register(tool("look", "Show an image.", **READS)):
        result = palette.search(child, "image shell")
        assert (found(result), result.unmentioned) == (["look"], ["shell"])
        assert (result.visible_global_count, result.hidden_global_count) == (1, 0)
        assert sees(runtime, child) == ["tool_search", "look"]
    runtime.register(tool("look", "Show an image."))
    assert sees(runtime, child) == ["tool_search"] and not found(palette.search(child, "image"))
    assert child.execute_sync("look").error_code == "unknown_tool"
    assert palette.explain(child, "look").by == "agent"


def test_a_role_judges_the_tool_that_the_name_means_for_the_caller(runtime, load, family):
    parent, first, second = family
    palette = load()
    runtime.restrict(parent, allow=is_read_only)
    runtime.register(tool("look", **READS))
    runtime.register(tool("look"), scope=first)
    runtime.register(tool("bash", **READS), scope=first)
    for child, names in ((first, ["bash"]), (second, ["look"])):
        assert [each.name for each in palette.hidden(child)] == names
        result = palette.search(child, "look bash", unlock=False)
        assert (found(result), result.hidden_global_count) == (names, 1)


def test_a_role_that_raises_forbids_and_is_logged_once(runtime, load, agent, caplog):
    runtime.register(tool("look", **READS))
    runtime.restrict(agent, deny=lambda tool: not tool.annotations["readOnlyHint"])
    assert [each.name for each in load().hidden(agent)] == ["look"] and len(caplog.records) == 1


def test_a_role_goes_with_a_list_and_must_not_be_async(runtime, agent):
    async def waits(tool): ...

    runtime.restrict(agent, allow=["b*"], deny=lambda tool: "room" in tool.description)
    assert sees(runtime, agent) == ["bash"]
    with pytest.raises(TypeError, match="plain function"):
        runtime.restrict(agent, allow=waits)


def test_a_role_is_not_asked_about_every_tool_for_a_new_agent(runtime, load, agent):
    for number in range(500):
        runtime.register(tool(f"shell_{number}", **READS if number % 100 == 99 else {}))
    palette, judged = load(), set()
    runtime.restrict(agent, allow=lambda tool: judged.add(tool.name) or is_read_only(tool))
    palette.search(runtime.agents.create("first", agent), "shell")
    judged.clear()
    assert {*found(palette.search(runtime.agents.create("second", agent), "shell"))} == judged


@pytest.mark.parametrize("short", ["delete_repository", "delete_*", "Delete_Repository"])
def test_deny_matches_a_short_name_and_allow_does_not(runtime, load, family, short):
    _, first, second = family
    runtime.register(tool(name := "mcp__github__delete_repository"))
    runtime.restrict(first, deny=[short])
    runtime.restrict(second, allow=[short])
    palette = load()
    for child in (first, second):
        assert not found(palette.search(child, names=["delete_repository"]))
        assert child.execute_sync(name).error_code == "unknown_tool"
