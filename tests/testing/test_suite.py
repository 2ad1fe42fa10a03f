import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from palette.testing import IsolationSuite, RuntimeDriver, state_machine


class TestOurRuntime(IsolationSuite):
    driver = RuntimeDriver
    histories = 150


class SharedSiblingState(RuntimeDriver):
    """Keeps one list of tools for all the children of a parent."""

    def sees(self, agent_id):
        parent, sees = self.agent(agent_id).parent, super().sees
        siblings = [each for each in self.palette.runtime.agents if each.parent is parent]
        return {name for each in siblings for name in sees(each.id)}


class ForgottenDisposal(RuntimeDriver):
    def dispose(self, agent_id):
        pass


class WrongParent(RuntimeDriver):
    def create(self, agent_id, parent_id):
        root = parent_id and [*self.agent(parent_id).lineage()][-1].id
        super().create(agent_id, root)


class WiderRegistry(RuntimeDriver):
    """Shows each agent its own tools, but runs calls as the host."""

    def call(self, agent_id, name, arguments):
        return super().call(agent_id if name == "tool_search" else None, name, arguments)


LEAKS = {
    SharedSiblingState: "should see",
    ForgottenDisposal: "the runtime was not told",
    WrongParent: "should have the parent",
    WiderRegistry: "but the runs were",
}


@pytest.mark.parametrize("driver", LEAKS)
def test_the_suite_fails_on_a_leaky_host(pytester, driver):
    pytester.makepyfile(f"""
        from palette.testing import IsolationSuite
        from {__name__} import {driver.__name__}

        class TestLeaky(IsolationSuite):
            driver = {driver.__name__}
    """)
    result = pytester.runpytest_subprocess("-x", "--tb=short", "-k", "not random")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines([f"*{LEAKS[driver]}*", "*  root: *read, tool_search"])


@pytest.mark.parametrize("driver", LEAKS)
def test_the_machine_fails_on_a_leaky_host(driver):
    unshrunk = settings(phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match=LEAKS[driver]):
        run_state_machine_as_test(state_machine(driver), settings=unshrunk)
