import asyncio

import strands

from palette.hosts.strands import PalettePlugin
from palette.testing.drivers.strands import reply_events
from tests.hosts import errors
from tests.hosts.routes import Seen, palette_for, turns_for


class Model(strands.models.Model):
    def __init__(self, turns, seen=None):
        self.turns, self.seen = turns, seen or Seen()

    def update_config(self, **config): ...
    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise TypeError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        blocks = [b for m in messages for b in m["content"]]
        self.seen.requests.append(
            ([s["name"] for s in tool_specs or ()], options.get("tool_choice"))
        )
        self.seen.results = [
            (r["status"], r["content"])
            for b in blocks
            if (r := b.get("toolResult")) and r["toolUseId"] != "search"
        ]
        made = {b["toolUse"]["toolUseId"] for b in blocks if "toolUse" in b}
        turn = next((t for t in self.turns if t[0][0] not in made), [])
        self.seen.steps += not (turn and turn[0][0] == "search")
        await asyncio.sleep(0.01)
        for event in reply_events(turn):
            yield event


def play(
    route,
    tools,
    *turns,
    decide=None,
    hooks=(),
    visible=(),
    prepare=None,
    runtime=None,
    run=None,
    **options,
):
    seen = Seen(raw=[])

    async def main():
        with palette_for(runtime) as palette:
            ours = (
                {"tools": [*tools, *visible]}
                if route == "plain"
                else {
                    "tools": [*visible],
                    "plugins": [PalettePlugin(palette, tools=tools, fixed=route == "fixed")],
                }
            )
            agent = seen.agent = strands.Agent(
                model=Model(turns_for(route, turns), seen), callback_handler=None, **ours, **options
            )
            for event, hook in hooks:
                agent.hooks.add_callback(event, hook)
            if prepare:
                prepare(agent)
            prompt = "Go."
            while prompt:
                seen.raw += [e async for e in agent.stream_async(prompt, **run or {})]
                seen.final = result = seen.raw[-1]["result"]
                seen.asked += len(result.interrupts or ())
                prompt = [
                    {"interruptResponse": {"interruptId": i.id, "response": decide(i)}}
                    for i in result.interrupts or ()
                    if decide and seen.asked < 5
                ]

    try:
        asyncio.run(main())
    except Exception as error:
        errors.record(error)
        seen.error = f"{type(error).__name__}: {error}"
    return seen
