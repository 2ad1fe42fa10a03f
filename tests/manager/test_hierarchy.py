import pytest

from palette import Access, Restriction
from tests.helpers import sees, tool

BASELINE = ["read", "tool_search"]


@pytest.mark.parametrize("share", [True, False])
def test_a_sibling_gains_nothing(runtime, load, family, share):
    _, child, sibling = family
    load(share_with_ancestors=share).search(child, "post_message")
    assert not runtime.execute_sync("post_message", {}, child).is_error
    assert sees(runtime, sibling) == BASELINE
    assert runtime.execute_sync("post_message", {}, sibling).error_code == "not_unlocked"


def test_a_child_starts_from_the_baseline(runtime, load, agent):
    load().unlock(agent, ["bash"])
    assert sees(runtime, runtime.agents.create("child", agent)) == BASELINE


def test_an_ancestor_sees_an_unlock_until_the_last_descendant_releases_it(runtime, load, family):
    parent, first, second = family
    palette, released = load(), []
    palette.signals.released.connect(lambda _, agent, names: released.append((agent.id, names)))
    for child in (first, second):
        palette.search(child, "shell")
    first.dispose()
    assert sees(runtime, parent) == [*BASELINE, "bash"]
    assert palette.explain(parent, "bash").by == "b"
    second.dispose()
    assert sees(runtime, parent) == BASELINE and released == [("parent", ["bash"])]


@pytest.mark.parametrize("way", ["call", "search", "unlock"])
def test_an_ancestor_keeps_what_it_has_called_or_asked_for(runtime, load, family, way):
    parent, child, _ = family
    palette, grandchild = load(), runtime.agents.create("grandchild", child)
    palette.unlock(grandchild, ["bash", "resize"])
    palette.search(child, "image", unlock=False)
    {
        "call": lambda: child.execute_sync("bash"),
        "search": lambda: palette.search(child, "shell"),
        "unlock": lambda: palette.unlock(child, ["bash"]),
    }[way]()
    grandchild.dispose()
    assert (
        palette.unlocked(child)
        == palette.unlocked(parent)
        == palette.own_unlocks(child)
        == ["bash"]
    )
    child.dispose()
    assert palette.unlocked(parent) == []


def test_a_scoped_tool_with_the_same_name_keeps_no_unlock_in_an_ancestor(runtime, load, family):
    parent, first, second = family
    runtime.register(tool("bash"), scope=second)
    palette = load()
    for child in (first, second):
        palette.unlock(child, ["bash"])
    first.dispose()
    assert palette.unlocked(parent) == []


def test_a_release_never_takes_a_tool_from_a_descendant(runtime, load, family):
    parent, child, _ = family
    palette = load()
    palette.search(child, "shell")
    assert palette.release(parent, ["bash", "read"]) == ["bash"]
    assert runtime.get("bash", child)
    palette.search(child, "shell")  # already loaded, so not shared again
    assert runtime.get("bash", parent) is None


def test_without_sharing_an_ancestor_only_passes_a_tool_through_while_needed(runtime, load, family):
    parent, first, second = family
    palette = load(share_with_ancestors=False)
    before = runtime.schemas(parent), palette.catalog(parent)
    [own] = runtime.restrictions(parent)
    for child in (first, second):
        palette.search(child, "shell")
    assert (runtime.schemas(parent), palette.catalog(parent)) == before
    assert runtime.execute_sync("bash", {}, parent).error_code == "not_unlocked"
    first.dispose()
    assert own.access("bash") is Access.PASSED_THROUGH
    palette.release(second, ["bash"])
    assert own.access("bash") is Access.EXCLUDED


@pytest.mark.parametrize("share", [True, False])
def test_a_tree_5000_deep_works(runtime, load, share):
    palette = load(share_with_ancestors=share)
    root = leaf = runtime.agents.create("0")
    for depth in range(1, 5000):
        leaf = runtime.agents.create(str(depth), leaf)
    palette.search(leaf, "shell")
    assert runtime.execute_sync("bash", {}, leaf).value == "ran bash"
    assert ("bash" in sees(runtime, root)) is share
    root.dispose()
    assert len(runtime.agents) == 0


def test_listing_and_unlocking_do_not_scan_the_hidden_tools(runtime, load, agent):
    class Counting(Restriction):
        def access(self, name):
            asked.add(name)
            return Access.DECLARED

    asked = set()
    for number in range(500):
        runtime.register(tool(f"t{number}"))
    palette = load()
    runtime.restrict(agent, Counting())
    child = runtime.agents.create("child", agent)
    palette.unlock(child, ["bash"])
    assert sees(runtime, child) == [*BASELINE, "bash"]
    assert asked == {"read", "bash"}


def test_a_shared_unlock_never_evicts_an_ancestors_own_unlocks(load, family):
    parent, child, _ = family
    palette = load(max_unlocked=2)
    palette.unlock(parent, ["bash", "resize"])
    palette.unlock(child, ["send_mail", "book_room"])
    child.dispose()
    assert palette.unlocked(parent) == ["bash", "resize"]


def test_an_agent_over_its_budget_loses_a_shared_tool_before_its_own(runtime, load, agent):
    palette = load(max_unlocked=2)
    palette.unlock(agent, ["bash"])
    palette.unlock(runtime.agents.create("child", agent), ["resize"])
    palette.unlock(agent, ["send_mail"])
    assert palette.unlocked(agent) == ["bash", "send_mail"]


def test_a_lower_budget_leaves_an_ancestor_the_tool_that_its_child_keeps(runtime, load, agent):
    palette, child = load(), runtime.agents.create("child", agent)
    palette.unlock(child, ["bash", "resize"])
    child.execute_sync("bash")
    palette.reload(palette.config.model_copy(update={"max_unlocked": 1}))
    assert palette.unlocked(agent) == palette.unlocked(child) == ["bash"]


def test_a_grandparent_narrows_again_when_the_unlock_ends(runtime, load, agent):
    palette = load(share_with_ancestors=False)
    [allow_list] = runtime.restrictions(agent)
    with runtime.agents.create("leaf", runtime.agents.create("middle", agent)) as leaf:
        palette.unlock(leaf, ["bash"])
        assert allow_list.access("bash") is Access.PASSED_THROUGH
    assert allow_list.access("bash") is Access.EXCLUDED


async def test_a_programs_search_leaves_the_models_catalog_whole(runtime, load):
    palette, agent = load(), runtime.agents.create("coder", programs=["bash"])
    runtime.restrict(agent, deny=["other"])  # the label of tools without a group is no group
    await runtime.execute("tool_search", {"query": "a shell"}, agent, in_program=True)
    assert "send_mail" in palette.catalog(agent)
