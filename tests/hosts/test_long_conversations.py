"""Fifty turns through each adapter, each in a new runtime, with a history that the host edits."""

import random
import re
from types import SimpleNamespace

import pytest

from palette import Ask, Palette
from palette.testing.drivers import live
from palette.testing.drivers.sessions import as_declared
from tests.helpers import runtime_with, spend_once, tool
from tests.hosts import histories
from tests.hosts.script import FRAMEWORKS, Script, search, stack

STORE = spend_once()
FORBIDDEN = "payroll"


class Conversation:
    def __init__(self, framework, fixed, seed):
        self.framework, self.fixed, self.random = framework, fixed, random.Random(seed)
        self.history, self.paid, self.approved = None, [], []

    def pay(self, cents: int) -> str:
        """Pay a customer back."""
        self.paid.append(cents)
        return "paid"

    async def turn(self, number):
        def payment(step):
            name = self.random.choice(["pay", "wire"])
            return as_declared(step.tools, name, {"cents": number})

        noise = [
            ("tool_search", {"query": "salaries of the staff"}),
            ("tool_call", {"name": "pay", "arguments": '{"cents": '}),
            ("tool_search", {"names": 7}),
            ("no_such_tool", {}),
        ]
        turns = [*self.random.sample(noise, 2), search("pay", "wire"), payment]
        assert await self.run(Script(*turns)), "the payment did not wait for approval"
        self.edit_history()
        is_approved = self.random.random() < 0.7
        self.approved += [number] * is_approved
        assert not await self.run(Script(), approve=is_approved)
        self.edit_history()

    def edit_history(self):
        turns, summary = self.random.choice([(1, None), (3, None), (1, "They talked."), (9, None)])
        self.history = getattr(histories, self.framework)(self.history, turns, summary)

    async def run(self, model, approve=None):
        """Play one run in a new runtime, and return whether it paused."""
        runtime = runtime_with(
            tool("wire", handler=lambda call: self.pay(**call.arguments)),
            tool(FORBIDDEN, "List the salaries of the staff."),
            spend_approval=STORE,
        )
        runtime.restrict(runtime.agents.create("acme", tenant="acme"), deny=[FORBIDDEN])
        runtime.guard(lambda call: Ask("Sure?") if call.name == "wire" else None)
        with Palette(runtime) as palette:
            scenario = live.Scenario(palette, model, hidden=[self.pay], gated=["pay"])
            scenario.settings = {"fixed": self.fixed, "parent": "acme"}
            scenario.history, scenario.approve = self.history, approve
            self.history, is_paused = await stack(self.framework).play(scenario)
        for step in model.steps:
            assert FORBIDDEN not in repr(step)
            assert len(set(step.tools)) == len(step.tools)
            assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in step.tools)
            assert all(isinstance(arguments, dict) for _, arguments in step.calls)
        return is_paused


@pytest.mark.slow
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_each_approved_call_runs_once_and_nothing_forbidden_is_named(
    framework, fixed, monkeypatch
):
    conversation = Conversation(framework, fixed, seed=f"{framework} {fixed}")
    for number in range(50):
        if framework != "openai_agents":  # that SDK rejects a repeated id without a palette too
            ids = (SimpleNamespace(hex=str(at)) for at in range(9))
            monkeypatch.setattr(live, "uuid4", ids.__next__)
        await conversation.turn(number)
        assert conversation.paid == conversation.approved
