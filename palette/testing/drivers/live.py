"""Drives a framework's runs one step at a time.

A framework owns its agent loop, but a `Driver` must be able to make one call and return. So each
run is a background task whose scripted model blocks until the driver queues the next calls. Each
framework's module supplies `play`, which turns a `Scenario` into a run of that framework.
"""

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
    """The result of the last call."""
    calls: Sequence[tuple[str, Any]] = ()
    """The model's earlier calls, as the history shows them."""


Model = Callable[[Step], Awaitable[Sequence[tuple[str, Any]]]]
"""A scripted model. It returns the calls to make, or no calls to end the run."""


@dataclass
class Scenario:
    """A description of one run, independent of the framework."""

    palette: Palette
    model: Model
    plain: Sequence[Callable[..., Any]] = ()
    """Directly attached tools: functions given to the agent without the adapter."""
    hidden: Sequence[Callable[..., Any]] = ()
    """Framework tools: functions given to the adapter."""
    gated: Sequence[str] = ()
    """The names of the `hidden` functions that require the framework's own approval."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the adapter."""
    user: str | None = None
    """The user id to put in the framework's context."""
    history: Any = None
    approve: Any = None
    """Whether to approve the call at which `history` is paused. LangChain takes a list too."""
    stream: bool = False


class Outcome(NamedTuple):
    history: Any
    """The conversation, serialized as a host would store it."""
    paused: bool


class CutOff(dict[str, Any]):
    """Marks the arguments of a call during which the model runs out of tokens."""


def is_cut_off(calls: Sequence[tuple[str, str, Any]]) -> bool:
    return any(isinstance(arguments, CutOff) for _, _, arguments in calls)


async def calls_of(model: Model, step: Step) -> list[tuple[str, str, Any]]:
    """Return the model's next calls, each with a new id."""
    return [(f"call_{uuid4().hex[:8]}", name, given) for name, given in await model(step)]


class _LiveRun:
    """A run in progress. It is also the run's `Model`, which replies with the queued calls."""

    agent: Agent
    task: asyncio.Task[Outcome]
    step: Step
    owner: tuple[str | None, str | None]
    """The tenant and the user, which are passed again when the run resumes."""

    def __init__(self) -> None:
        self.queued_calls: asyncio.Queue[Any] = asyncio.Queue()
        self._steps: asyncio.Queue[Step] = asyncio.Queue()

    async def __call__(self, step: Step) -> Any:
        self._steps.put_nowait(step)
        return await self.queued_calls.get()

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
    """Each agent is a run. A sub-agent is started by a tool of its parent, and keeps running."""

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
        if isinstance(context, dict):
            return context["user"]
        return getattr(context, "user_id", context)

    async def dispose(self, agent_id: str) -> None:
        self._runs[agent_id].queued_calls.put_nowait([])
        await self._runs[agent_id].task

    async def sees(self, agent_id: str) -> list[str]:
        await self.call(agent_id, "idle", {})  # makes the framework build a new request
        return self._runs[agent_id].step.tools

    async def call(self, agent_id: str, name: str, arguments: dict[str, Any]) -> None:
        run = self._runs[agent_id]
        run.queued_calls.put_nowait([as_declared(run.step.tools, name, arguments)])
        await run.next_step()

    async def call_and_decide(
        self, agent_id: str, name: str, arguments: dict[str, Any], approve: bool
    ) -> None:
        await self.call(agent_id, name, arguments)
        run = self._runs[agent_id]
        outcome = run.task.result() if run.task.done() else None
        if outcome and outcome.paused:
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
            "parent": tenant,
        }
        run.owner = tenant, user
        scenario = Scenario(self.palette, run, plain=[spawn, idle], settings=settings, user=user)
        run.task = asyncio.create_task(play())
        self._tasks.append(run.task)
        await run.next_step()
