"""LangChain with a scripted model."""

import pickle
from collections.abc import Callable
from typing import Any

from palette.hosts.langchain import PaletteMiddleware  # first: its import error names the extra

# isort: split
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from palette.runtime import run_blocking
from palette.testing.drivers.live import LiveDriver, Outcome, Scenario, Step, calls_of, is_cut_off

__all__ = ["LangChainDriver"]


class ScriptedChat(BaseChatModel):
    script: Any
    names: tuple[str, ...] = ()

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        names = [
            tool["function"]["name"] if isinstance(tool, dict) else tool.name for tool in tools
        ]
        return self.model_copy(update={"names": names})

    def _generate(self, messages: Any, *arguments: Any, **options: Any) -> ChatResult:
        return run_blocking(self._agenerate(messages))

    async def _agenerate(self, messages: Any, *arguments: Any, **options: Any) -> ChatResult:
        earlier = [(c["name"], c["args"]) for m in messages for c in getattr(m, "tool_calls", ())]
        step = Step([*self.names], messages[0].text, str(messages[-1].content), earlier)
        calls = await calls_of(self.script, step)
        message = AIMessage(
            "" if calls else "done",
            tool_calls=[{"id": id, "name": name, "args": given} for id, name, given in calls],
            response_metadata={"finish_reason": "length" if is_cut_off(calls) else "stop"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def _graph(scenario: Scenario, model: BaseChatModel, saver: InMemorySaver) -> Any:
    middleware: list[Any] = [
        PaletteMiddleware(scenario.palette, tools=scenario.hidden, **scenario.settings)
    ]
    if scenario.gated:
        middleware.append(HumanInTheLoopMiddleware(dict.fromkeys(scenario.gated, True)))
    return create_agent(model, scenario.plain, middleware=middleware, checkpointer=saver)


async def play(scenario: Scenario, build: Callable[..., Any] = _graph) -> Outcome:
    saver = InMemorySaver()
    if scenario.history:
        threads, writes, blobs = pickle.loads(scenario.history)
        saver.storage["1"].update(threads)
        saver.writes.update(writes)
        saver.blobs.update(blobs)
    graph = build(scenario, ScriptedChat(script=scenario.model), saver)
    input: Any = {"messages": [("user", "Go.")]}
    if scenario.approve is not None:
        answers = scenario.approve if isinstance(scenario.approve, list) else [scenario.approve]
        decisions = [{"type": "approve" if each else "reject"} for each in answers]
        input = Command(resume={"decisions": decisions})
    thread = {"configurable": {"thread_id": "1"}}
    options = {"context": scenario.user, "durability": "exit"}
    if scenario.stream:
        async for _ in graph.astream(input, thread, stream_mode="messages", **options):
            pass
    else:
        await graph.ainvoke(input, thread, **options)
    stored = pickle.dumps([dict(saver.storage["1"]), dict(saver.writes), dict(saver.blobs)])
    return Outcome(stored, bool((await graph.aget_state(thread)).interrupts))


class LangChainDriver(LiveDriver):
    """Drives `palette.hosts.langchain`. Set `fixed` in a subclass for a fixed list."""

    def graph(
        self,
        model: BaseChatModel,
        tools: list[BaseTool],
        checkpointer: Any,
        options: dict[str, Any],
    ) -> Any:
        """Build the graph of one run. Override this to test your own.

        Args:
            model: The scripted model, to use in place of yours.
            tools: The driver's own tools. The model must see them, so do not hide them.
            checkpointer: To compile the graph with.
            options: For `PaletteMiddleware` or `create_deep_agent`, with the `palette`.
        """
        middleware = [PaletteMiddleware(**options)]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)

    async def play(self, scenario: Scenario) -> Outcome:
        def build(_: Scenario, model: BaseChatModel, saver: InMemorySaver) -> Any:
            options = {"palette": scenario.palette, **scenario.settings}
            return self.graph(model, [*map(as_tool, scenario.plain)], saver, options)

        return await play(scenario, build)
