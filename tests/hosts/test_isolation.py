"""The isolation suite on live runs, whose models wait for the driver to say what to do next."""

import asyncio

from palette import PaletteConfig
from palette.testing import Driver, IsolationSuite
from tests.hosts.frameworks import run_langchain, run_pydantic_ai


class LiveRun:
    def __init__(self):
        self.orders, self.steps = asyncio.Queue(), asyncio.Queue()

    async def __call__(self, step):
        self.steps.put_nowait(step)
        return await self.orders.get()

    async def call(self, name, arguments):
        self.orders.put_nowait([(name, arguments)])
        return await self.steps.get()


class RunDriver(Driver):
    options = None

    def __init__(self, palette):
        super().__init__(palette)
        self.loop = asyncio.Runner()
        self.runs, self.tasks = {}, []

    async def spawn(self, id: str) -> None:
        """Start a sub-agent, and leave it running."""
        live = self.runs[id] = LiveRun()

        def setup(agent):
            live.agent = agent

        plain = [self.spawn, self.idle]
        run = self.framework(self.palette, live, plain=plain, setup=setup, options=self.options)
        live.task = asyncio.create_task(run)
        self.tasks.append(live.task)
        await live.steps.get()

    async def idle(self) -> None:
        """Let a step pass."""

    def create(self, agent_id, parent_id):
        if parent_id:
            self.call(parent_id, "spawn", {"id": agent_id})
        else:
            self.loop.run(self.spawn(agent_id))

    def dispose(self, agent_id):
        self.runs[agent_id].orders.put_nowait([])
        self.loop.run(asyncio.wait([self.runs[agent_id].task]))

    def sees(self, agent_id):
        return self.call(agent_id, "idle", {}).tools

    def call(self, agent_id, name, arguments):
        return self.loop.run(self.runs[agent_id].call(name, arguments))

    def agent(self, agent_id):
        return self.runs[agent_id].agent

    def close(self):
        for task in self.tasks:
            task.cancel()
        self.loop.run(asyncio.wait(self.tasks))
        self.loop.close()


class PydanticAiDriver(RunDriver):
    framework = staticmethod(run_pydantic_ai)
    options = {"retries": 100}  # noqa: RUF012 - the suite also calls tools that do not exist


class LangChainDriver(RunDriver):
    framework = staticmethod(run_langchain)


class TestPydanticAi(IsolationSuite):
    driver = PydanticAiDriver
    configs = (PaletteConfig(), PaletteConfig(share_with_ancestors=False))
    histories = 3


class TestLangChain(IsolationSuite):
    driver = LangChainDriver
    configs = (PaletteConfig(), PaletteConfig(share_with_ancestors=False, enforce=False))
    histories = 3
