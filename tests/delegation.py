"""A tree of sub-agents with scripted models, for the tests of passing a pause up."""

from uuid import uuid4

from palette import Ask, Palette, PaletteConfig, Pause, Session, Tool, ToolCall
from palette.providers import ApprovalNeeded
from tests.helpers import runtime_with, tool

TURNS = {
    "manager": [[("a", "delegate", {"to": "ann"}), ("b", "delegate", {"to": "bob"})]],
    "ann": [[("call_0", "note", {"by": "ann"})], [("call_0", "refund", {"by": "ann"})]],
    "bob": [[("call_0", "note", {"by": "bob"}), ("call_1", "refund", {"by": "bob"})]],
    "twice": [
        [("call_0", "refund", {"by": "first"})],
        [("call_0", "note", {"by": "twice"})],
        [("call_0", "refund", {"by": "second"})],
    ],
}
"""What each sub-agent's model calls, turn by turn."""


def worker(ran, store=None, asks=("refund",)):
    """Returns the palette of one process. Each run of a tool is added to `ran`."""

    def record(call):
        ran.append(f"{call.name} by {call.arguments['by']}")
        return f"{ran[-1]}: done"

    async def delegate(to: str, call: ToolCall) -> list[str]:
        saved, approvals = call.resumed or ({"turn": 0, "results": [], "state": None}, None)
        with runtime.agents.create(uuid4().hex, call.agent) as agent:
            session = Session(palette, agent, state=saved["state"])
            for calls in TURNS[to][saved["turn"] :]:
                try:
                    results = await session.answer(calls, approvals)
                except ApprovalNeeded as error:
                    raise Pause(error.pending, saved | {"state": session.state()}) from None
                saved["results"] += [each["text"] for each in results]
                saved["turn"], approvals = saved["turn"] + 1, None
        return saved["results"]

    tools = [tool(name, handler=record) for name in ("note", "refund")]
    runtime = runtime_with(*tools, Tool.from_function(delegate), spend_approval=store)
    runtime.guard(lambda call: Ask(f"Run {call.name}?") if call.name in asks else None)
    palette = Palette(runtime, PaletteConfig(keep=["*"]))
    palette.load()
    return palette
