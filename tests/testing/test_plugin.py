import pytest

from palette.testing import assert_hidden, assert_sees, build_tree

pytestmark = pytest.mark.slow


def test_the_plugin_provides_the_fixtures_and_the_leak_check(pytester):
    pytester.makeconftest('pytest_plugins = ["palette.testing"]')
    pytester.makepyfile("""
        def test_clean(palette, agent_tree):
            assert palette.unlocked(agent_tree("root/child")["child"]) == []

        def test_leaky(runtime, palette, agent_tree):
            runtime.restrict(agent_tree("root")["root"], deny=["x"])
            runtime.signals.agent_created.connect(print)
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*NameFilter restricts root*print*receives agent_created*"])


def test_without_the_plugin_palette_is_not_imported(pytester):
    pytester.makepyfile("import sys\ndef test(): assert 'palette' not in sys.modules")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_failure_shows_the_tree_and_who_sees_what(runtime, load):
    build_tree(runtime, "root/a/a1", "root/b")
    load().unlock("a", ["bash"])
    assert_sees(runtime, "root", "bash")
    assert_hidden(runtime, "b", "bash")
    with pytest.raises(AssertionError) as failure:
        assert_sees(runtime, "a1", "bash")
    assert str(failure.value).splitlines() == [
        "a1 should see bash, but does not.",
        "  root: read, tool_search, bash",
        "    a: read, tool_search, bash",
        "      a1: read, tool_search",
        "    b: read, tool_search",
    ]
    for name, why in (("bash", "should not see"), ("bsah", "proves nothing")):
        with pytest.raises(AssertionError, match=why):
            assert_hidden(runtime, "a", name)
