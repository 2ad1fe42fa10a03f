"""What a change costs, and what a user's ranker and boosters are told of it."""

import random

import pytest

from palette import Palette, PaletteConfig, ToolRuntime
from tests.helpers import found, tool


class Store:
    """A ranker that stands for a vector database."""

    def __init__(self):
        self.names, self.added = set(), []

    def update(self, added, removed):
        self.added += [each.name for each in added]
        self.names = self.names - set(removed) | {each.name for each in added}

    def rank(self, query, allowed):
        return sorted(self.names)


def test_a_role_is_asked_only_about_the_tool_that_came(runtime, load, agent):
    palette, asked = load(), []
    runtime.restrict(agent, allow=lambda each: not asked.append(each.name))
    palette.search(agent, "zzzz")
    asked.clear()
    runtime.register(tool("new"))
    palette.search(agent, "zzzz")
    assert asked == ["new"]


@pytest.mark.parametrize("seed", range(5))
def test_a_role_that_has_caught_up_agrees_with_a_new_one(seed):
    runtime, chance, handles = ToolRuntime(), random.Random(seed), {}

    def with_role(id):
        runtime.restrict(agent := runtime.agents.create(id), allow=lambda each: each.group == "in")
        return agent

    def view(agent):
        result = palette.search(agent, "thing", unlock=False)
        return palette.catalog(agent), found(result), result.hidden_global_count

    with Palette(runtime) as palette:
        old = with_role("old")
        for _ in range(30):
            for name in chance.choices("abcd", k=chance.randint(1, 3)):
                if name in handles:
                    handles.pop(name).dispose()
                else:
                    group = chance.choice(["in", "out"])
                    handles[name] = runtime.register(tool(name, "A thing.", group=group))
            with with_role("new") as new:
                assert view(old) == view(new)


def test_a_changed_hint_takes_effect_in_every_scope(runtime, load, agent):
    palette = load()
    runtime.register(tool("refund"), scope=agent)
    palette.search(agent, "zzzz")
    palette.reload(
        palette.config.model_copy(update={"hints": {"refund": ["yak"], "bash": ["gnu"]}})
    )
    assert sorted(found(palette.search(agent, "yak gnu", unlock=False))) == ["bash", "refund"]
    palette.reload(palette.config.model_copy(update={"hints": {}}))
    assert found(palette.search(agent, "yak gnu")) == []


def test_changed_hints_send_a_ranker_only_their_tools_and_leave_no_copies(runtime, load, agent):
    palette = load(ranker=(store := Store()))
    runtime.register(tool("refund"), scope=agent)
    palette.search(agent, "any words", unlock=False)
    held, store.added = set(store.names), []
    for phrase in ("one", "two"):
        palette.reload(palette.config.model_copy(update={"hints": {"refund": [phrase]}}))
        palette.search(agent, "any words", unlock=False)
    assert store.added == ["refund", "refund"] and store.names == held


@pytest.mark.parametrize("end", [Palette.unload, lambda palette: palette.reload(PaletteConfig())])
def test_a_ranker_that_is_no_longer_used_holds_no_tool(load, agent, end):
    palette = load(ranker=(store := Store()))
    palette.search(agent, "any words")
    assert store.names
    end(palette)
    assert store.names == set()


def test_a_boosters_handle_removes_only_its_own_attachment(load, agent):
    def booster(agent, query):
        asked.append(query)
        return {}

    palette, asked = load(), []
    first, _ = palette.boost(booster), palette.boost(booster)
    first.dispose()
    palette.search(agent, "send something")
    assert asked == ["send something"]
