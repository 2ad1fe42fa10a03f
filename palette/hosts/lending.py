"""A framework's own tools in the runtime, where search, validation and guards reach them."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any

from palette.runtime import (
    Access,
    Agent,
    Handle,
    Restriction,
    Tool,
    ToolCall,
    ToolRuntime,
    ToolSchema,
)

deliver: ContextVar[tuple[Agent, Callable[[ToolCall], Awaitable[Any]]]] = ContextVar("deliver")
"""Who is calling, and how that run hands a call back to its framework."""


class _Loan:
    """One name. It stays registered for as long as any run lends a tool by it."""

    handle: Handle
    schema: ToolSchema | None = None

    def __init__(self) -> None:
        self.lenders: set[Lender] = set()

    async def run(self, call: ToolCall) -> Any:
        agent, to_framework = deliver.get((None, None))
        if to_framework is None or agent is not call.agent:
            raise RuntimeError(
                "it belongs to an agent framework, and runs only in that agent's run."
            )
        return await to_framework(call)


class Lender(Restriction):
    """The tools of one run. As its restriction, it keeps other runs' tools from it."""

    def __init__(self, runtime: ToolRuntime) -> None:
        self._runtime = runtime
        self._schemas: dict[str, ToolSchema] = {}

    def access(self, name: str) -> Access:
        return Access.PASSED_THROUGH if self.is_foreign(name) else Access.DECLARED

    def is_foreign(self, name: str) -> bool:
        return name not in self._schemas and self._loan(name) is not None

    def lend(self, schemas: Iterable[ToolSchema]) -> None:
        """From now on, these and no others."""
        wanted = {schema.name: schema for schema in schemas}
        with self._runtime.batch():
            for name in wanted:
                if self._runtime.get(name) and not self._loan(name):
                    raise ValueError(f"A tool named {name!r} is already registered. Rename one.")
            for name in self._schemas.keys() - wanted:
                if loan := self._loan(name):
                    loan.lenders.discard(self)
                    if not loan.lenders:
                        loan.handle.dispose()
            self._schemas = wanted
            self.renew()

    def renew(self) -> None:
        """Put our definitions in force: another run may lend other tools by the same names."""
        with self._runtime.batch():
            for name, schema in self._schemas.items():
                loan = self._loan(name) or _Loan()
                if loan.schema != schema:
                    tool = Tool(**dict(schema), handler=loan.run)
                    if loan.schema:
                        loan.handle.dispose()
                    loan.schema, loan.handle = schema, self._runtime.register(tool)
                loan.lenders.add(self)

    def _loan(self, name: str) -> _Loan | None:
        tool = self._runtime.get(name)
        owner = getattr(tool and tool.handler, "__self__", None)
        return owner if isinstance(owner, _Loan) else None
