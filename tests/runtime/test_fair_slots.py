import asyncio

from palette.runtime import FairSlots


async def test_two_slots_that_are_freed_at_once_reach_both_tenants():
    slots, acme, globex = FairSlots(per_tenant=2, total=2, reserved=1), ("acme",), ("globex",)
    for tenant in (acme, globex, ("other",), ("another",)):
        await slots.acquire(tenant)
    first, second, others = (asyncio.create_task(slots.acquire(t)) for t in (acme, acme, globex))
    await asyncio.sleep(0)
    slots.release(acme)
    slots.release(globex)
    await asyncio.wait_for(asyncio.gather(first, others), 10)
    assert not second.done()
    second.cancel()
