import pytest

from tests.helpers import sees, tool


def test_unlock_applies_all_names_or_none(runtime, load, agent):
    palette = load()
    runtime.restrict(agent, deny=["resize"])
    for bad, why in (("resize", "forbidden"), ("nope", "not registered")):
        with pytest.raises(ValueError, match=why):
            palette.unlock(agent, ["bash", bad])
    with pytest.raises(TypeError, match="list of names"):
        palette.unlock(agent, "bash")
    assert palette.unlocked(agent) == []
    assert palette.unlock(agent, ["send_mail", "read", "bash", "bash"]) == ["send_mail", "bash"]
    assert [tool.name for tool in palette.hidden(agent)] == ["book_room", "post_message"]


def test_signals_tell_each_agents_gains_and_losses_after_the_fact(runtime, load, family):
    palette, events = load(), []

    def listen(kind):
        return lambda _, agent, names: events.append(
            (kind, agent.id, names, sees(runtime, agent)[2:])
        )

    palette.signals.unlocked.connect(listen("+"))
    palette.signals.released.connect(listen("-"))
    for _ in range(2):
        palette.search(family[1], "shell")
    palette.release(family[1], ["bash"])
    assert events == [
        ("+", "a", ["bash"], ["bash"]),
        ("+", "parent", ["bash"], ["bash"]),
        ("-", "a", ["bash"], []),
        ("-", "parent", ["bash"], []),
    ]


def test_the_least_recently_used_unlock_leaves_and_can_be_found_again(runtime, load, agent):
    palette = load(max_unlocked=3)
    for name in ("bash", "resize", "send_mail"):
        palette.search(agent, name)
    runtime.execute_sync("bash", {}, agent)
    result = runtime.execute_sync("tool_search", {"query": "book_room"}, agent)
    assert result.value["released"] == ["resize"]
    assert "resize" in result.text
    assert palette.unlocked(agent) == ["bash", "send_mail", "book_room"]
    assert palette.search(agent, "resize").newly_unlocked == ["resize"]


def test_the_budget_spares_the_baseline_and_what_was_just_loaded(runtime, load, agent):
    load(max_unlocked=1).search(agent, names=["bash", "resize"])
    assert sees(runtime, agent) == ["read", "tool_search", "bash", "resize"]


def test_a_shared_unlock_counts_towards_the_ancestors_budget(load, family):
    parent, first, second = family
    palette = load(max_unlocked=1)
    palette.unlock(first, ["bash"])
    palette.unlock(second, ["resize"])
    assert (palette.unlocked(parent), palette.unlocked(first)) == (["resize"], ["bash"])
    assert palette.runtime.get("bash", first)


def test_without_a_budget_nothing_leaves(runtime, load, agent):
    load().unlock(agent, ["bash", "resize"])
    before = runtime.schemas(agent)
    for _ in range(20):
        runtime.execute_sync("read", {}, agent)
    assert runtime.schemas(agent) == before


def test_restore_gives_unlocks_in_order_before_their_tools_exist(runtime, load, agent):
    runtime.restrict(agent, deny=["resize"])
    palette = load()
    declared = ["read", "tool_search", "send_mail", "add", "resize", "bash"]
    assert palette.restore(agent, declared) == ["send_mail", "add", "bash"]
    runtime.register(tool("add"))
    assert sees(runtime, agent) == ["read", "tool_search", "send_mail", "add", "bash"]


def test_explain_gives_each_reason(runtime, load, family):
    parent, child, _ = family
    palette = load()
    runtime.restrict(parent, deny=["resize"])
    runtime.register(tool("mine"), child)
    palette.unlock(child, ["bash"])
    reasons = {
        "read": ("baseline", None),
        "bash": ("unlocked", "a"),
        "send_mail": ("hidden", None),
        "resize": ("forbidden", "parent"),
        "mine": ("local", None),
        "nope": ("not_registered", None),
    }
    answers = {name: palette.explain(child, name) for name in reasons}
    assert {name: (answer.status, answer.by) for name, answer in answers.items()} == reasons
    assert "restriction on 'parent'" in str(answers["resize"])


def test_the_budget_spares_a_loaded_tool_that_the_search_names(load, agent):
    palette = load(max_unlocked=2)
    palette.unlock(agent, ["bash"])
    result = palette.search(agent, names=["bash", "resize", "book_room"])
    assert (result.already_loaded, result.released) == (["bash"], [])


def test_the_budget_neither_counts_nor_names_a_forbidden_tool(runtime, load, agent):
    palette = load(max_unlocked=2)
    palette.unlock(agent, ["bash", "resize"])
    runtime.restrict(agent, deny=["bash"])
    assert palette.search(agent, "book_room").released == []
    assert palette.search(agent, "send_mail").released == ["resize"]
