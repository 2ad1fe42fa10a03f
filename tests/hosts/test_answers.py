"""In every framework, a person's latest answer decides, and one that was not used is forgotten."""

import pytest

from palette import Ask, Palette, ToolRuntime
from palette.testing.drivers.live import Scenario
from tests.hosts.script import FRAMEWORKS, Script, search, stack

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


class Shop:
    """A host whose payments need approval. It stores the history after each run."""

    def __init__(self, framework, owner):
        self.question, self.store_is_away = "Pay?", False
        self.paid, self.spent, self.history = [], set(), None
        self._play, self._owner = stack(framework).play, owner

    def spend(self, key):
        if self.store_is_away:
            raise ConnectionError("The store is away.")
        return key not in self.spent and not self.spent.add(key)

    def guard(self, call):
        return Ask(self.question) if call.name == "pay" and self.question else None

    async def run(self, *turns, approve=None, tenant="acme"):
        """Play one run in a new runtime, and return whether it has paused."""

        def pay(cents: int) -> str:
            """Pay a customer back."""
            self.paid.append(cents)
            return "paid"

        runtime = ToolRuntime(spend_approval=self.spend)
        runtime.guard(self.guard)
        hidden = [pay] if self._owner == "framework" else runtime.tool(pay) and []
        with Palette(runtime) as palette:
            scenario = Scenario(palette, Script(*turns), hidden=hidden, settings={"tenant": tenant})
            scenario.history, scenario.approve = self.history, approve
            self.history, paused = await self._play(scenario)
        return paused


@pytest.fixture(params=["runtime", "framework"])
async def shop(framework, request):
    shop = Shop(framework, request.param)
    assert await shop.run(search("pay"), ("pay", {"cents": 5}))
    return shop


@pytest.mark.parametrize("approve", [True, False])
async def test_an_answer_holds_although_the_guard_asks_no_more(shop, approve):
    shop.question = None
    assert not await shop.run(approve=approve)
    assert shop.paid == [5] * approve


async def test_an_approval_under_another_tenant_does_not_outrank_a_later_refusal(shop):
    if await shop.run(approve=True, tenant="globex"):
        await shop.run(approve=False)
    assert shop.paid == []


async def test_an_approval_of_an_earlier_question_does_not_outrank_a_later_refusal(shop):
    shop.question = "Pay, although the account is overdrawn?"
    if await shop.run(approve=True):
        shop.question = "Pay?"
        await shop.run(approve=False)
    assert shop.paid == []


@pytest.mark.parametrize("approve", [True, False])
async def test_an_answer_that_could_not_be_stored_does_not_outrank_the_next(shop, approve):
    shop.store_is_away = True
    paused = await shop.run(approve=not approve)
    shop.store_is_away = False
    if paused:
        await shop.run(approve=approve)
    assert shop.paid == [5] * (paused and approve)
