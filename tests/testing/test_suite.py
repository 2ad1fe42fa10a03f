from contextlib import contextmanager, nullcontext
from uuid import uuid4

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from palette import PaletteConfig, Session
from palette.testing import Driver, IsolationSuite, RuntimeDriver, state_machine
from palette.testing.drivers import SessionDriver

pytestmark = pytest.mark.slow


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


class PerRequest(Driver):
    """An async host that stores states, and creates an agent and its ancestors for each request."""

    def __init__(self, palette):
        super().__init__(palette)
        self.parents, self.states = {}, {}

    @contextmanager
    def request(self, id):
        with self.request(self.parents[id]) if self.parents[id] else nullcontext() as above:
            agent = self.palette.runtime.agents.create(uuid4().hex, above and above.agent)
            yield (
                session := Session(self.palette, agent, self.fixed, self.states.get(self.key(id)))
            )
            self.states[self.key(id)] = session.state()
            self.end(agent)

    def key(self, id):
        return id

    def end(self, agent):
        agent.dispose()

    async def create(self, agent_id, parent_id):
        self.parents[agent_id] = parent_id

    async def dispose(self, agent_id):
        self.states.pop(agent_id, None)

    async def sees(self, agent_id):
        with self.request(agent_id) as session:
            return [schema.name for schema in session.schemas()]

    async def call(self, agent_id, name, arguments):
        with self.request(agent_id) as session:
            return await session.call(name, arguments)

    async def call_and_decide(self, agent_id, name, arguments, approve):
        if (await self.call(agent_id, name, arguments)).pending and approve:
            with self.request(agent_id) as session:
                await session.call(name, arguments, approved=True)


class TestPerRequest(IsolationSuite):
    driver = PerRequest


class TestPerRequestFlatAndFixed(IsolationSuite):
    driver = type("Flat", (PerRequest,), {"sub_agents": False, "fixed": True})


class UnderATenant(SessionDriver):
    def __init__(self, palette):
        super().__init__(palette)
        self.tenant = palette.runtime.agents.create("the tenant")

    def create(self, agent_id, parent_id):
        super().create(agent_id, parent_id or self.tenant.id)


class TestUnderATenant(IsolationSuite):
    driver = UnderATenant


class OneStateForSiblings(PerRequest):
    def key(self, id):
        return f"child of {self.parents[id]}"


class NeverDisposed(PerRequest):
    def end(self, agent):
        pass


class FixedAndSharingState(OneStateForSiblings):
    fixed = True


class FixedListOfEverything(SessionDriver):
    fixed = True

    def sees(self, agent_id):
        return [*super().sees(agent_id), *(each.name for each in self.palette.runtime.tools())]


class LastAgentsScope(SessionDriver):
    """Finds tools by name in whichever agent has one."""

    def sees(self, agent_id):
        names = super().sees(agent_id)
        self.owner = (
            agent_id if "alpha" in names and agent_id == "a" else getattr(self, "owner", None)
        )
        return names

    async def call(self, agent_id, name, arguments):
        await super().call((name == "alpha" and self.owner) or agent_id, name, arguments)


class StandingApproval(SessionDriver):
    approved = False

    async def call_and_decide(self, agent_id, name, arguments, approve):
        self.approved |= approve
        await super().call_and_decide(agent_id, name, arguments, self.approved)


@pytest.mark.parametrize(
    ("driver", "test", "failure"),
    [
        (OneStateForSiblings, "sibling", "should see"),
        (FixedAndSharingState, "sibling", "should be refused"),
        (NeverDisposed, "baseline", "in the runtime"),
        (FixedListOfEverything, "baseline", "should see"),
        (LastAgentsScope, "one_name_apart", "but the runs were"),
        (StandingApproval, "approval", "should be refused"),
    ],
)
def test_the_suite_fails_on_a_leak_in_any_kind_of_host(pytester, driver, test, failure):
    pytester.makepyfile(f"""
        from palette.testing import IsolationSuite
        from {__name__} import {driver.__name__}

        class TestLeaky(IsolationSuite):
            driver = {driver.__name__}
    """)
    result = pytester.runpytest_subprocess("-x", "--tb=short", "-k", test)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines([f"E *{failure}*"])


class Forgetful(PerRequest):
    """Its sub-agents start afresh in each request."""

    def key(self, id):
        return uuid4().hex if self.parents[id] else id


class TestSubAgentsThatKeepNoState(IsolationSuite):
    driver = type("Declared", (Forgetful,), {"sub_agents_keep_state": False})
    configs, histories = (PaletteConfig(),), 5
