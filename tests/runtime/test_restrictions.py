import pytest

from palette import Access, Restriction
from tests.helpers import sees, tool


class Fixed(Restriction):
    def __init__(self, hint=None, **answers):
        self.answers, self.hint = answers, hint

    def access(self, name):
        return self.answers.get(name, Access.DECLARED)

    def refusal(self, name):
        return self.hint


def test_restrictions_intersect_with_those_of_ancestors_and_deny_wins(runtime, family):
    parent, child, sibling = family
    runtime.restrict(parent, allow=["b*", "re*"], deny=["resize"])
    runtime.restrict(child, allow=["*s*", "read"])
    assert sees(runtime, child) == ["bash", "read"]
    assert sees(runtime, sibling) == ["bash", "book_room", "read"]


def test_a_restricted_tool_is_not_listed_not_found_and_not_run(runtime, agent):
    ran = []
    runtime.register(tool("write", handler=ran.append))
    with runtime.restrict(agent, allow=["read"]):
        assert sees(runtime, agent) == ["read"]
        assert runtime.get("write", agent) is None
        assert runtime.execute_sync("write", {}, agent).error_code == "unknown_tool"
        assert ran == []
    assert not runtime.execute_sync("write", {}, agent).is_error


def test_only_the_star_is_special(runtime, agent):
    for name in ("a.b", "axb", "a?b", "[a]b"):
        runtime.register(tool(name))
    runtime.restrict(agent, allow=["a?*", "[a]*", "*.b"])
    assert sees(runtime, agent) == ["[a]b", "a.b", "a?b"]


def test_a_restriction_applies_to_tools_registered_later(runtime, agent):
    runtime.restrict(agent, allow=["new_*"])
    runtime.register(tool("new_tool"))
    assert sees(runtime, agent) == ["new_tool"]


def test_an_exempt_tool_is_outside_restrictions(runtime, agent):
    runtime.register(tool("help", exempt=True))
    runtime.restrict(agent, deny=["*"])
    assert sees(runtime, agent) == ["help"]
    assert not runtime.execute_sync("help", {}, agent).is_error


@pytest.mark.parametrize(
    ("access", "declared", "callable_", "child_sees"),
    [
        (Access.DECLARED, True, True, True),
        (Access.CALLABLE, False, True, True),
        (Access.PASSED_THROUGH, False, False, True),
        (Access.EXCLUDED, False, False, False),
    ],
)
def test_each_access_level_decides_requests_calls_and_inheritance(
    runtime, family, access, declared, callable_, child_sees
):
    parent, child, _ = family
    runtime.restrict(parent, Fixed(bash=access))
    assert ("bash" in sees(runtime, parent)) is declared
    assert bool(runtime.get("bash", parent)) is callable_
    assert ("bash" in sees(runtime, child)) is child_sees


def test_a_refusal_hint_is_dropped_if_another_restriction_forbids_the_tool(runtime, family):
    parent, child, _ = family
    runtime.restrict(child, Fixed("Ask first.", bash=Access.EXCLUDED))
    worded = runtime.execute_sync("bash", {}, child)
    assert (worded.error_code, worded.text) == ("not_unlocked", "Ask first.")
    runtime.restrict(parent, deny=["bash"])
    assert runtime.execute_sync("bash", {}, child).error_code == "unknown_tool"
    assert [b.owner for b in runtime.restrictions(child, withholding="bash")] == [child, parent]


@pytest.mark.parametrize("arguments", [{}, {"allow": "read"}, {"deny": [""]}])
def test_a_mistaken_restriction_attaches_nothing(runtime, agent, arguments):
    with pytest.raises((ValueError, TypeError)):
        runtime.restrict(agent, **arguments)
    assert runtime.restrictions(agent) == []
