import asyncio
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from palette.hosts.langchain import PaletteMiddleware
from tests.hosts import errors
from tests.hosts.routes import Seen, palette_for, turns_for


def name_of(tool):
    return tool["function"]["name"] if isinstance(tool, dict) else tool.name


class Model(BaseChatModel):
    turns: Any
    seen: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        self.seen.requests.append(([name_of(each) for each in tools], options))
        return self

    def _generate(self, messages, *arguments, **options):
        self.seen.results = [
            m.content for m in messages if isinstance(m, ToolMessage) and m.tool_call_id != "search"
        ]
        made = {c["id"] for m in messages if isinstance(m, AIMessage) for c in m.tool_calls}
        turn = next((t for t in self.turns if t[0][0] not in made), [])
        self.seen.steps += not (turn and turn[0][0] == "search")
        message = AIMessage(
            "" if turn else "done", tool_calls=[{"id": i, "name": n, "args": a} for i, n, a in turn]
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def build(route, palette, tools, turns, seen, before=(), after=(), parent=None, **options):
    model = Model(turns=turns_for(route, turns), seen=seen)
    ours = (
        []
        if route == "plain"
        else [PaletteMiddleware(palette, tools=tools, fixed=route == "fixed", parent=parent)]
    )
    return create_agent(
        model,
        [] if ours else tools,
        middleware=[*before, *ours, *after],
        checkpointer=InMemorySaver(),
        **options,
    )


def play(route, tools, *turns, decide=None, runtime=None, **options):
    seen = Seen()

    async def main():
        with palette_for(runtime) as palette:
            graph, thread = (
                build(route, palette, tools, turns, seen, **options),
                {"configurable": {"thread_id": "1"}},
            )
            state = await graph.ainvoke({"messages": [("user", "Go.")]}, thread)
            while state.get("__interrupt__"):
                seen.asked += 1
                if not decide or seen.asked > 5:
                    break
                state = await graph.ainvoke(Command(resume=decide(state["__interrupt__"])), thread)
            seen.final, seen.raw = state["messages"][-1].content, state

    try:
        asyncio.run(main())
    except Exception as error:
        errors.record(error)
        seen.error = type(error).__name__
    return seen
