"""A sound service with an agent for each request, and bugs that a real one could have."""

import asyncio
from contextlib import contextmanager
from uuid import uuid4

from palette import Session, ToolCall
from palette.testing import Driver


class Service(Driver):
    sub_agents = False

    def __init__(self, palette):
        super().__init__(palette)
        self.runtime, self.chats, self.seen = palette.runtime, {}, {}

    def create(self, agent_id, parent_id, tenant=None, context=None):
        self.chats[agent_id] = {"tenant": tenant, "context": context, "state": None}

    def dispose(self, agent_id):
        del self.chats[agent_id]

    def open(self, id):
        chat = self.chats[id]
        agent = self.runtime.agents.create(uuid4().hex, chat["tenant"], context=chat["context"])
        return Session(self.palette, agent, state=chat["state"])

    def store(self, id, session):
        self.chats[id]["state"] = session.state()
        session.agent.dispose()

    @contextmanager
    def request(self, id):
        session = self.open(id)
        try:
            yield session
        finally:
            self.store(id, session)

    def sees(self, agent_id):
        with self.request(agent_id) as session:
            return [schema.name for schema in session.schemas()]

    def instructions(self, agent_id):
        with self.request(agent_id) as session:
            return session.instructions

    async def call(self, agent_id, name, arguments):
        with self.request(agent_id) as session:
            return await self.execute(session, name, arguments)

    async def execute(self, session, name, arguments):
        return await session.call(name, arguments)


class SyncService(Service):
    def call(self, agent_id, name, arguments):
        with self.request(agent_id) as session:
            return session.call_sync(name, arguments)


class OneAtATime(Service):
    lock = None

    async def call(self, agent_id, name, arguments):
        self.lock = self.lock or asyncio.Lock()
        async with self.lock:
            await super().call(agent_id, name, arguments)


class SharesTheCurrentSession(Service):
    async def execute(self, session, name, arguments):
        self.current = session
        await asyncio.sleep(0)
        await self.current.call(name, arguments)


class ApprovesEverything(Service):
    async def execute(self, session, name, arguments):
        await session.call(name, arguments, approved=True)


class SharesTheCurrentUserBetweenThreads(SyncService):
    def call(self, agent_id, name, arguments):
        self.current = agent_id
        super().call(self.current, name, arguments)


class StoresTheStateUnderTheLatestChat(Service):
    def open(self, id):
        self.latest = id
        return super().open(id)

    def store(self, id, session):
        super().store(self.latest, session)


class TakesARetryForApproval(Service):
    async def execute(self, session, name, arguments):
        key = session.agent.context, name
        result = await session.call(name, arguments, approved=self.seen.pop(key, None) or False)
        self.seen[key] = result.pending


class RemembersAnApprovalForEveryone(Service):
    async def execute(self, session, name, arguments):
        await session.call(name, arguments, approved=self.seen.get(name, False))

    async def call_and_decide(self, agent_id, name, arguments, approve):
        self.seen.pop(name, None)
        await self.call(agent_id, name, arguments)
        self.seen[name] = approve
        await self.call(agent_id, name, arguments)


class CachesResultsAcrossTenants(Service):
    async def execute(self, session, name, arguments):
        key = name, str(arguments)
        if name == "tool_search" or key not in self.seen:
            self.seen[key] = await session.call(name, arguments)


class KeepsATenantsFirstContext(Service):
    def create(self, agent_id, parent_id, tenant=None, context=None):
        super().create(agent_id, parent_id, tenant, self.seen.setdefault(tenant, context))


class RetriesARefusalAsTheHost(Service):
    async def execute(self, session, name, arguments):
        if (await session.call(name, arguments)).is_error:
            await self.runtime.execute(name, arguments)


class CallsHandlersDirectly(Service):
    async def execute(self, session, name, arguments):
        if name == "tool_search":
            await session.call(name, arguments)
        elif tool := self.runtime.get(name, session.agent):
            tool.handler(ToolCall(name, arguments, session.agent, None))


class LeavesTheAgentWhenItPauses(Service):
    async def call(self, agent_id, name, arguments):
        session = self.open(agent_id)
        if (await session.call(name, arguments)).pending:
            raise InterruptedError("It waits for approval.")
        self.store(agent_id, session)


class AnswersTheWrongUser(Service):
    """The suites miss this one, as they never see what a host returns to its user."""

    async def execute(self, session, name, arguments):
        self.answer = await session.call(name, arguments)
        await asyncio.sleep(0)
        return self.answer


class StoresEveryChatUnderOneKey(Service):
    def open(self, id):
        self.chats[id]["state"] = self.seen.get("state")
        return super().open(id)

    def store(self, id, session):
        self.seen["state"] = session.state()
        super().store(id, session)


class Approves(Service):
    """A sound host, whose user answers in a later request."""

    async def call(self, agent_id, name, arguments):
        if pending := (await super().call(agent_id, name, arguments)).pending:
            self.remember(agent_id, pending)

    async def call_and_decide(self, agent_id, name, arguments, approve):
        await self.call(agent_id, name, arguments)
        await asyncio.sleep(0)
        owner, pending = self.recall(agent_id)
        if approve:
            with self.request(owner) as session:
                await session.call(pending.name, pending.arguments, approved=self.proof(pending))

    def remember(self, agent_id, pending):
        self.seen[agent_id] = agent_id, pending

    def recall(self, agent_id):
        return self.seen[agent_id]

    def proof(self, pending):
        return pending


class ResumesWithTrue(Approves):
    def proof(self, pending):
        return True


class AnswersTheOldestRequest(Approves):
    def recall(self, agent_id):
        return self.seen.pop(next(iter(self.seen)))


class AnswersTheLatestRequest(Approves):
    def recall(self, agent_id):
        return [*self.seen.values()][-1]
