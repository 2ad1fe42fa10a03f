"""One run of a framework's agent, as an agent of the runtime."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from palette.hosts.lending import Lender, deliver
from palette.manager import TOOL_SEARCH, Palette
from palette.runtime import Agent, ToolCall, ToolResult, ToolSchema
from palette.wire import Call, FlatList

Setup = Callable[[Agent], object]


class Options(NamedTuple):
    palette: Palette
    fixed: bool
    setup: Setup | None


class Answer(NamedTuple):
    result: ToolResult
    native: list[Any]
    """What the framework's own tool returned, even None. Empty unless the model called one."""


class _Record(BaseModel):
    """Kept under `palette` in a result's metadata. Users store it, so it must stay readable."""

    revision: int
    unlocked: list[str]


class Run(FlatList):
    """Lists its tools in a form that suits any provider behind the framework."""

    def __init__(
        self,
        options: Options,
        name: str | None,
        enclosing: "Run | None",
        lent: Iterable[ToolSchema],
        metadata: Iterable[Any],
    ) -> None:
        """`enclosing` is the run in whose tool this one starts. `metadata` is its history's."""
        runtime = options.palette.runtime
        self.started_in = runtime.current_call
        self.lender = Lender(runtime)
        parent = self.started_in.agent if self.started_in else None
        # Of a call through the runtime and one through the framework, the inner one counts.
        if enclosing and enclosing.started_in is self.started_in:
            parent = enclosing.agent
        if parent and parent.alive and parent not in runtime.agents:
            parent = None  # it is another runtime's
        with ExitStack() as undo:
            undo.callback(self.lender.lend, ())
            self.lender.lend(lent)
            id = f"{name or 'run'}:{uuid4().hex[:12]}"
            self.agent: Agent = undo.enter_context(runtime.agents.create(id, parent))
            runtime.restrict(self.agent, self.lender)
            if options.setup:
                options.setup(self.agent)
            super().__init__(options.palette, self.agent)
            self._fixed = options.fixed
            self._listed()  # before the unlocks, so that a fixed list is the earlier runs' too
            last = max(_records(metadata), key=lambda record: record.revision, default=None)
            self._revision = last.revision if last else 0
            self._bridge.resume(last.unlocked if last else ())
            self.close = undo.pop_all().close

    def schemas(self) -> list[ToolSchema]:
        with self._bridge.runtime.batch():
            self.lender.renew()
            return [schema.model_copy(deep=True) for schema in self._listed().values()]

    def answers_for(self, name: str) -> bool:
        """Whether the palette, not the framework, decides who sees a tool of this name."""
        with self._bridge.runtime.batch():
            registered = self._bridge.runtime.get(name) and not self.lender.is_foreign(name)
        return bool(registered) or name == TOOL_SEARCH

    def record(self) -> dict[str, Any]:
        """Metadata from which a later run takes up the unlocks."""
        self._revision += 1
        unlocked = self._bridge.palette.unlocked(self.agent)
        return {"palette": _Record(revision=self._revision, unlocked=unlocked).model_dump()}

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        run_native: Callable[[ToolCall, bool], Awaitable[Any]],
        value_of: Callable[[Any], Any],
    ) -> Answer:
        """`run_native(call, direct)` runs a lent tool: for the model, or else for a program.

        What it raises for the model is raised here, as frameworks steer by exceptions.
        """
        outer = self._bridge.runtime.current_call
        returned: list[Any] = []
        raised: list[Exception] = []

        async def to_framework(call: ToolCall) -> Any:
            direct = call.parent is outer
            try:
                native = await run_native(call, direct)
            except Exception as error:
                if direct:
                    raised.append(error)
                raise
            if direct:
                returned.append(native)
            if isinstance(value := value_of(native), ToolResult):
                return value
            return to_jsonable_python(value, fallback=str, bytes_mode="base64")

        token = deliver.set((self.agent, to_framework))
        try:
            self.lender.renew()
            outcome = await self._run(Call("", name, arguments))
        finally:
            deliver.reset(token)
        if raised:
            raise raised[0]
        return Answer(outcome.result, returned)


def _records(metadata: Iterable[Any]) -> Iterable[_Record]:
    for each in metadata:
        if isinstance(each, Mapping) and "palette" in each:
            try:
                yield _Record.model_validate(each["palette"])
            except ValidationError:
                continue  # it is someone else's key
