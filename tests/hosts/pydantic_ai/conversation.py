import asyncio

import pydantic_ai as pai
from pydantic_ai.models.function import FunctionModel

from palette.hosts import pydantic_ai as adapter
from tests.hosts import errors
from tests.hosts.routes import Seen, palette_for, turns_for


def build(route, palette, tools, turns, seen, parent=None, beside=(), **options):
    turns = turns_for(route, turns)

    async def respond(messages, info):
        parts = [p for m in messages for p in m.parts]
        seen.requests.append(info)
        seen.results = [
            p.content
            for p in parts
            if p.part_kind in ("tool-return", "retry-prompt") and p.tool_call_id != "search"
        ]
        made = {p.tool_call_id for p in parts if p.part_kind == "tool-call"}
        turn = next((t for t in turns if t[0][0] not in made), [])
        seen.steps += not (turn and turn[0][0] == "search")
        await asyncio.sleep(0.01)
        return pai.ModelResponse(
            [pai.ToolCallPart(n, a, i) for i, n, a in turn] or [pai.TextPart("done")]
        )

    toolsets = [tools if isinstance(tools, pai.AbstractToolset) else pai.FunctionToolset(tools)]
    ours = {"toolsets": toolsets, "fixed": route == "fixed", "parent": parent}
    if route != "plain":
        toolsets, options["capabilities"] = (
            [],
            [*options.get("capabilities", ()), adapter.PaletteCapability(palette, **ours)],
        )
    return pai.Agent(
        FunctionModel(respond),
        toolsets=[*toolsets, *beside],
        output_type=[str, pai.DeferredToolRequests],
        **options,
    )


def play(route, tools, *turns, decide=None, run=None, runtime=None, **options):
    seen = Seen()

    async def main():
        with palette_for(runtime) as palette:
            agent = build(route, palette, tools, turns, seen, **options)
            result = await agent.run("Go.", **run or {})
            while isinstance(asked := result.output, pai.DeferredToolRequests):
                seen.asked += len(asked.approvals)
                if not decide or seen.asked > 5:
                    break
                answers = pai.DeferredToolResults(
                    approvals={c.tool_call_id: decide(c) for c in asked.approvals}
                )
                result = await agent.run(
                    message_history=result.all_messages(), deferred_tool_results=answers
                )
            seen.final, seen.raw = result.output, result

    try:
        asyncio.run(main())
    except Exception as error:
        errors.record(error)
        seen.error = type(error).__name__
    return seen
