"""`TenantSuite` passes a sound host, and names what is wrong with a faulty one."""

from contextlib import closing

import pytest

from palette.testing import RuntimeDriver, TenantSuite
from palette.testing.tenant_trial import TenantTrial


class TestRuntime(TenantSuite):
    driver = RuntimeDriver


class PerRequest(RuntimeDriver):
    def __init__(self, palette):
        super().__init__(palette)
        self.chats = {}

    def create(self, agent_id, parent_id, tenant=None, context=None):
        self.chats[agent_id] = (*self.chats.get(parent_id, (tenant, context))[:2], [])

    def dispose(self, agent_id):
        del self.chats[agent_id]

    def request(self, step, agent_id, *arguments):
        tenant, context, unlocked = self.chats[agent_id]
        with self.palette.runtime.agents.create(agent_id, tenant, context=context) as agent:
            self.palette.restore(agent, unlocked)
            outcome = step(agent_id, *arguments)
            unlocked[:] = self.palette.unlocked(agent)
        return outcome

    def sees(self, agent_id):
        return self.request(super().sees, agent_id)

    def call(self, agent_id, name, arguments):
        return self.request(super().call, agent_id, name, arguments)

    def instructions(self, agent_id):
        return self.request(super().instructions, agent_id)


class TestPerRequest(TenantSuite):
    driver = PerRequest


class WrongTenant(RuntimeDriver):
    def create(self, agent_id, parent_id, tenant=None, context=None):
        super().create(agent_id, parent_id, "acme" if tenant == "globex" else tenant, context)


class NoRole(RuntimeDriver):
    def create(self, agent_id, parent_id, tenant=None, context=None):
        super().create(agent_id, parent_id, tenant and tenant.removesuffix("-viewers"), context)


class AdminSubAgent(RuntimeDriver):
    def create(self, agent_id, parent_id, tenant=None, context=None):
        super().create(agent_id, parent_id, tenant, context or "admin")


class OnePrompt(RuntimeDriver):
    prompt = None

    def instructions(self, agent_id):
        self.prompt = self.prompt or super().instructions(agent_id)
        return self.prompt


@pytest.mark.parametrize(
    ("driver", "test", "message"),
    [
        (
            WrongTenant,
            "a_tenants_tools_are_its_own",
            "by gus should run the tool of globex.*of acme",
        ),
        (
            NoRole,
            "each_agent_runs_under_its_tenant_with_its_context",
            "under acme-viewers.*under acme,",
        ),
        (AdminSubAgent, "a_sub_agent_inherits_tenant_role_and_context", "'user-ann', but.*'admin'"),
        (OnePrompt, "each_agent_has_a_system_prompt_of_its_own", "system prompt of vic.*'admin'"),
    ],
)
def test_the_tenant_suite_catches_and_names_a_fault(driver, test, message):
    with closing(TenantTrial(driver)) as trial:
        for id, tenant in {"ann": "acme", "vic": "acme-viewers", "gus": "globex"}.items():
            trial.create(id, tenant, f"user-{id}")
        with pytest.raises(AssertionError, match=message):
            getattr(TenantSuite(), f"test_{test}")(trial)
