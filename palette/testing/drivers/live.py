"""Drives a framework's live runs, whose models wait for the driver to say what to do next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import uuid4

from palette.manager import Palette
from palette.runtime import Agent, ToolCall
from palette.testing.driver import Driver
from palette.testing.drivers.sessions import as_declared


class Step(NamedTuple):
    """What a model is shown."""

    tools: list[str]
    system: str
    result: str
    """Of the last call."""
    calls: Sequence[tuple[str, Any]] = ()
    """The model's earlier calls, as the history shows them."""


Model = Callable[[Step], Awaitable[Sequence[tuple[str, Any]]]]
"""Gives the calls to make, or none to end the run."""


@dataclass
class Scenario:
    """One run, in terms that every framework has."""

    palette: Palette
    model: Model
    plain: Sequence[Callable[..., Any]] = ()
    """Functions that the agent has directly."""
    hidden: Sequence[Callable[..., Any]] = ()
    gated: Sequence[str] = ()
    """The names of the hidden functions that the framework's own approval guards."""
    settings: dict[str, Any] = field(default_factory=dict)
    """For the adapter."""
    user: str | None = None
    """Goes into the framework's context."""
    history: Any = None
    approve: bool | None = None
    """The answer to the pause that `history` ends in."""
    stream: bool = False


class Outcome(NamedTuple):
    history: Any
    """As it would be stored."""
    paused: bool


class CutOff(dict[str, Any]):
    """The arguments of a call in which the model runs out of tokens."""


def is_cut_off(calls: Sequence[tuple[str, str, Any]]) -> bool:
    return any(isinstance(arguments, CutOff) for _, _, arguments in calls)


async def calls_of(model: Model, step: Step) -> list[tuple[str, str, Any]]:
    """The model's next calls, each with a new id."""
    return [(f"call_{uuid4().hex[:8]}", name, given) for name, given in await model(step)]


class _LiveRun:
    agent: Agent
    task: asyncio.Task[Outcome]
    step: Step
    owner: tuple[str | None, str | None]
    """Its tenant and user, which a resumed run gets again."""

    def __init__(self) -> None:
        self.orders: asyncio.Queue[Any] = asyncio.Queue()
        self._steps: asyncio.Queue[Step] = asyncio.Queue()

    async def __call__(self, step: Step) -> Any:
        self._steps.put_nowait(step)
        return await self.orders.get()

    async def next_step(self) -> None:
        """Wait until the model is asked again, or the run ends."""
        asked = asyncio.ensure_future(self._steps.get())
        await asyncio.wait([asked, self.task], return_when="FIRST_COMPLETED")
        if asked.done():
            self.step = asked.result()
        else:
            asked.cancel()
            self.task.result()


class LiveDriver(Driver):
    """Each agent is a run. A sub-agent starts in a tool of its parent, and is left running."""

    play: Callable[[Scenario], Awaitable[Outcome]]

    def __init__(self, palette: Palette) -> None:
        super().__init__(palette)
        self._runs: dict[str, _LiveRun] = {}
        self._tasks: list[asyncio.Task[Outcome]] = []

    async def create(
        self, agent_id: str, parent_id: str | None, tenant: str | None = None, context: Any = None
    ) -> None:
        if parent_id:
            await self.call(parent_id, "spawn", {"id": agent_id})
        else:
            await self._start(agent_id, tenant, context)

    def instructions(self, agent_id: str) -> str:
        return self._runs[agent_id].step.system

    def context_of(self, call: ToolCall) -> Any:
        context = call.context
        return (
            context["user"] if isinstance(context, dict) else getattr(context, "user_id", context)
        )

    async def dispose(self, agent_id: str) -> None:
        self._runs[agent_id].orders.put_nowait([])
        await self._runs[agent_id].task

    async def sees(self, agent_id: str) -> list[str]:
        await self.call(agent_id, "idle", {})
        return self._runs[agent_id].step.tools

    async def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> None:
        run = self._runs[agent_id]
        run.orders.put_nowait([as_declared(run.step.tools, name, arguments)])
        await run.next_step()

    async def call_and_decide(
        self, agent_id: str, name: str, arguments: dict[str, Any], approve: bool
    ) -> None:
        await self.call(agent_id, name, arguments)
        run = self._runs[agent_id]
        if run.task.done() and (outcome := run.task.result()).paused:
            await self._start(agent_id, *run.owner, history=outcome.history, approve=approve)

    def agent(self, agent_id: str) -> Agent:
        return self._runs[agent_id].agent

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _start(
        self, agent_id: str, tenant: str | None = None, user: str | None = None, **resuming: Any
    ) -> None:
        async def spawn(id: str) -> str:
            """Start a sub-agent, and leave it running."""
            await self._start(id, user=user)
            return "started"

        async def idle() -> str:
            """Let a step pass."""
            return "done"

        async def play() -> Outcome:
            return await self.play(replace(scenario, **resuming))

        run = self._runs[agent_id] = _LiveRun()
        settings: dict[str, Any] = {
            "fixed": self.fixed,
            "setup": lambda agent: setattr(run, "agent", agent),
        }
        settings["parent"], run.owner = tenant, (tenant, user)
        scenario = Scenario(self.palette, run, plain=[spawn, idle], settings=settings, user=user)
        run.task = asyncio.create_task(play())
        self._tasks.append(run.task)
        await run.next_step()
