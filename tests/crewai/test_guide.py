"""The guide's host on the real CrewAI, which needs an environment of its own."""

import asyncio
import json
import os
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import Any
from uuid import uuid4

import pytest

from palette import PaletteConfig
from palette.testing import Driver, IsolationSuite, TenantSuite
from palette.testing.drivers.live import LiveDriver, Outcome, Step
from tests.helpers import ROOT
from tests.pages import BLOCK

os.environ |= {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false"}
os.environ |= {"CREWAI_DISABLE_VERSION_CHECK": "true"}
crewai = pytest.importorskip("crewai")
bus = crewai.events.crewai_event_bus

[(_, _, source)] = BLOCK.findall((ROOT / "docs/guides/crewai.md").read_text("utf-8"))
exec(source, guide := {"__name__": __name__})


class ScriptedLlm(crewai.BaseLLM):
    """`script` takes a `Step` and returns the calls to make."""

    script: Any

    def supports_function_calling(self):
        return True

    def call(self, messages, tools=None, *_, **__):
        declared = {each["function"]["name"]: each["function"] for each in tools or ()}
        catalog = declared.get("tool_search", {}).get("description", "").partition("\n")[2]
        results = [each["content"] for each in messages if each["role"] == "tool"]
        calls = self.script(Step([*declared], catalog, results[-1] if results else ""))
        functions = [{"name": name, "arguments": json.dumps(given)} for name, given in calls]
        return [{"id": uuid4().hex, "function": each} for each in functions] or "done"


def member(palette, link, role, script, **options):
    llm = ScriptedLlm(model="scripted", script=script)
    about = {"role": role, "goal": "Work.", "backstory": "None.", "max_iter": 10_000}
    return guide["PaletteCrewAgent"](**about, llm=llm, palette=palette, link=link, **options)


def kickoff(lead, *others):
    task = crewai.Task(description="Go.", expected_output="Text.", agent=lead)
    return crewai.Crew(agents=[lead, *others], tasks=[task]).kickoff()


def in_turn(*replies):
    """A script of replies. Each is a list of calls, or a function that returns one."""
    left = [*replies, []]

    def script(step):
        script.results.append(step.result)
        reply = left.pop(0)
        return reply() if callable(reply) else reply

    script.results = []
    return script


def call(name):
    return [("tool_call", {"name": name, "arguments": "{}"})]


def test_two_delegates_get_their_own_palettes_beside_a_slow_listener(runtime, load):
    def slow(source, event):
        time.sleep(0.3)

    def meet():
        agent = runtime.agents.current
        parents[agent.id.partition(":")[0]] = agent.parent.id.partition(":")[0]
        both.wait(30)  # each has searched by now
        return call("bash")

    palette, parents, both = load(), {}, threading.Barrier(2)
    coder = in_turn([("tool_search", {"names": ["bash"]})], meet)
    comms = in_turn([("tool_search", {"names": ["send_mail"]})], meet)
    delegations = [
        ("delegate_work_to_coworker", {"task": "Go.", "context": "", "coworker": role})
        for role in ("coder", "comms")
    ]
    bus.on(start := crewai.events.AgentExecutionStartedEvent)(slow)
    with guide["follow"](palette) as link:
        kickoff(
            member(palette, link, "lead", in_turn(delegations), allow_delegation=True),
            member(palette, link, "coder", coder),
            member(palette, link, "comms", comms),
        )
        bus.flush()
    bus.off(start, slow)
    assert parents == {"coder": "lead", "comms": "lead"}
    assert coder.results[-1] == "ran bash" and "not loaded" in comms.results[-1]
    assert len(runtime.agents) == 0


def test_a_retry_is_a_sibling_of_the_try_that_failed(runtime, load, agent):
    def fail():
        raise RuntimeError("The model is down.")

    def look():
        parents.append(runtime.agents.current.parent)
        return call("read")

    palette, parents = load(), []
    with guide["follow"](palette) as link, agent.as_current():
        kickoff(member(palette, link, "lead", script := in_turn(fail, look)))
        bus.flush()
    assert parents == [agent] and script.results[-1] == "ran read"
    assert [*runtime.agents] == [agent]


class CrewDriver(LiveDriver):
    fixed = True
    call_and_decide = Driver.call_and_decide

    def __init__(self, palette):
        super().__init__(palette)
        self.link, self.threads = guide["follow"](palette), ThreadPoolExecutor(32)
        self.waiting, self.is_closed = set(), False

    async def play(self, scenario):
        loop, agents = asyncio.get_running_loop(), self.palette.runtime.agents

        def on_loop(work):
            self.waiting.add(future := asyncio.run_coroutine_threadsafe(work, loop))
            if self.is_closed:
                future.cancel()
            with suppress(CancelledError):
                return future.result()

        def script(step):
            scenario.settings["setup"](agents.current)
            return on_loop(scenario.model(step)) or []

        @crewai.tools.tool("spawn")
        def spawn(id: str) -> str:
            """Start a sub-agent."""
            return on_loop(scenario.plain[0](id))

        @crewai.tools.tool("idle")
        def idle() -> str:
            """Let a step pass."""
            return uuid4().hex  # CrewAI ends a task that repeats a call with the same result

        def run():
            with ExitStack() as stack:
                if tenant := scenario.settings["parent"]:
                    user = agents.create(uuid4().hex, tenant, context=scenario.user)
                    stack.enter_context(stack.enter_context(user).as_current())
                kickoff(member(self.palette, self.link, "worker", script, tools=[spawn, idle]))
                bus.flush()

        await loop.run_in_executor(self.threads, copy_context().run, run)
        return Outcome(None, False)

    async def close(self):
        self.is_closed = True
        for future in [*self.waiting]:
            future.cancel()
        await asyncio.gather(*self._tasks)
        self.link.dispose()


class TestIsolation(IsolationSuite):
    driver, histories, configs = CrewDriver, 2, (PaletteConfig(),)


class TestTenants(TenantSuite):
    driver = CrewDriver
