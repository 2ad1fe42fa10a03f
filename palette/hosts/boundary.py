"""What goes to the model in one run, and what comes back.

Each step has three parts. `step` gives the runtime's tools, for the framework to hold as ordinary
ones. The framework's filters then see every tool, and `declare` shortens what they have left.
At last `real_call` turns each call in the reply into the one that the framework is to make.

A call that must not run never gets to the framework under its tool's name. It becomes a call of
`tool_call`, which the framework holds too, and which only ever explains a refusal.
"""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from palette import Access, Agent, Handle, Restriction, Session, Tool, ToolResult, ToolSchema
from palette.hosts import TOOL_CALL, TOOL_SEARCH
from palette.hosts.adapter import Adapter
from palette.hosts.calls import Calls, run_own_tool
from palette.hosts.words import RealCall, reworded

Definition = TypeVar("Definition")

_REFUSER = ToolSchema(
    name=TOOL_CALL,
    description="Explains why a call did not run.",
    parameters={"type": "object", "properties": {}, "additionalProperties": True},
)
_MISUSED = (
    f"Call the tools in your list directly. If it has {TOOL_CALL}, call others with exactly "
    '{"name": "...", "arguments": {...}}. Arguments must be a JSON object. Call again.'
)


class Boundary:
    """A run's side of the model's boundary. `Run` makes it."""

    def __init__(
        self, adapter: Adapter, agent: Agent, state: Mapping[str, Any] | None, calls: Calls
    ) -> None:
        self._adapter, self._agent, self._state, self._calls = adapter, agent, state, calls
        self._palette, self._runtime = adapter.palette, adapter.palette.runtime
        self._session: Session | None = None
        self._own: dict[str, tuple[Tool, Handle]] = {}
        self._held: dict[str, Tool] = {}
        """The tools that the run may have in this step, hidden or not: ours and the framework's."""
        self._others: Collection[str] = ()
        self._withheld = _Withheld()
        self._has_declared = False

    @property
    def session(self) -> Session:
        """The run's session. Its `instructions` belong in each request, after `declare`."""
        with self._runtime.batch():
            if self._session is None:
                self._session = Session(
                    self._palette, self._agent, self._adapter.fixed, self._state
                )
            return self._session

    def offer(self, own: Iterable[ToolSchema]) -> None:
        """Replace the framework's own tools that this run hides and searches."""
        known, made = self._adapter._own, {}  # noqa: SLF001
        for schema in own:
            source, tool = known.get(schema.name, (None, None))
            if not (source and tool and _is_same(source, schema)):
                tool = Tool(**vars(schema), handler=run_own_tool, external=True)
            made[schema.name] = schema, tool
        self._adapter._own = made  # noqa: SLF001
        with self._runtime.batch():
            for name, (tool, handle) in [*self._own.items()]:
                if name not in made or made[name][1] is not tool:
                    handle.dispose()
                    del self._own[name]
            for name, (_, tool) in made.items():
                if name not in self._own and self._agent.alive:
                    handle = self._runtime.register(tool, scope=self._agent, inherited=False)
                    self._own[name] = tool, handle

    def step(self, others: Iterable[str]) -> list[ToolSchema]:
        """Begin a step, and return the runtime's tools that the framework is to hold in it.

        Args:
            others: The names of the agent's other tools. They win over namesakes of ours.
        """
        with self._runtime.batch():
            self._others = set(others)
            if not self._agent.alive:
                self._held = {}
                return [_REFUSER]
            self._withhold(dropped=())
            _ = self.session  # it brings back the stored unlocks
            hidden = self._palette.hidden(self._agent) if self._palette.loaded else []
            tools = [*self._runtime.requested(self._agent), *hidden]
            self._held = {tool.name: tool for tool in tools if tool.name not in self._others}
        known, made = self._adapter._held, {}  # noqa: SLF001
        for name, tool in sorted(self._held.items()):
            if not tool.external:
                is_known = name in known and known[name][0] is tool
                made[name] = known[name] if is_known else (tool, tool.declaration())
        self._adapter._held = made  # noqa: SLF001
        return [*(schema for _, schema in made.values()), _REFUSER]

    def permits(self, name: str) -> bool:
        """Tell whether the run may have a tool in this step, hidden or not."""
        return name in self._held

    def schema(self, name: str) -> ToolSchema:
        """Return the definition of a tool that the run `permits`, or of `tool_call`."""
        return _REFUSER if name == TOOL_CALL else self._held[name].declaration()

    def declare(
        self,
        definitions: Mapping[str, Definition],
        convert: Callable[[ToolSchema], Definition],
        required: Iterable[str] = (),
    ) -> list[Definition]:
        """Return the short list that the model is to get.

        Args:
            definitions: All the tools in the framework's request, by name. Ours that it lacks
                have been filtered out, so no search finds them.
            convert: Makes such a definition, where one of those will not do.
            required: The tools that the request tells the model to call. They need no search.
        """
        if self._has_declared:  # the first list may be that of a paused call
            self._calls.end_turn()
        self._others = [name for name in definitions if not self._is_ours(name)]
        passed = [name for name in definitions if name in self._held]
        self.leave_out(self._held.keys() - definitions.keys())
        if TOOL_SEARCH in self._held and TOOL_SEARCH not in definitions:
            required = passed  # a filter has made the choice that a search would have
        required = [name for name in required if name in passed]
        self._unlock(required)
        declared = {name: definitions[name] for name in self._others}
        for schema in self.session.schemas():
            name = self.session.real_name(schema.name, None)
            if name in passed:
                is_plain = name == schema.name and _declares(self._held[name], schema)
                declared[name] = definitions[name] if is_plain else convert(schema)
            elif name not in self._held and name not in self._others and TOOL_SEARCH in definitions:
                declared[name] = convert(schema)  # `tool_call`, or what a fixed list began with
        missing = [definitions[name] for name in required if name not in declared]
        return [*declared.values(), *missing]

    def leave_out(self, dropped: Collection[str]) -> None:
        """Keep the tools that the framework's filters drop in this step from every search.

        `declare` does this, and so only an adapter that cannot reach the model calls it.
        """
        with self._runtime.batch():
            if self._agent.alive:
                self._withhold(dropped)
                if dropped and not self._has_declared:  # the catalog has counted them
                    self._state, self._session = self.session.state(), None
            self._has_declared = True

    def real_call(self, name: str, arguments: Any, refusal: ToolResult | None = None) -> RealCall:
        """Turn a call of the model's into the one that the framework is to see.

        Args:
            name: As the model gave it.
            arguments: A dict, or JSON text.
            refusal: What `refusal_for` says of the reply's finish reason.
        """
        is_frameworks = name in self._others or (name in self._own and self._can_call(name))
        if name in self._others or (is_frameworks and not refusal):
            return RealCall(name, arguments)
        real, given = self.session.resolve(name, arguments)
        is_malformed = not isinstance(given, dict) or (real == TOOL_CALL and not refusal)
        if refusal or is_malformed:
            why = refusal.text if refusal else _MISUSED
            return reworded(name, arguments, TOOL_CALL, {"name": real, "why": why})
        if not self._can_call(real):
            return reworded(name, arguments, TOOL_CALL, {"name": real, "arguments": given})
        if real == name and given == _decoded(arguments):
            return RealCall(name, arguments)
        return reworded(name, arguments, real, given)

    def _is_ours(self, name: str) -> bool:
        return name in self._held or name in self._own or name == TOOL_CALL

    def _can_call(self, name: str) -> bool:
        if name not in self._held:
            return False
        if self._adapter.runs_unlisted and name in self._withheld.dropped:
            self._unlock([name])  # no search can, and without a palette the call would run
        return self._runtime.get(name, self._agent) is not None

    def _unlock(self, names: list[str]) -> None:
        if names and self._palette.loaded and self._agent.alive:
            self._palette.restore(self._agent, names)

    def _withhold(self, dropped: Collection[str]) -> None:
        resolver, withheld = self._runtime.resolver(self._agent), self._withheld
        withheld.namesakes = frozenset(filter(resolver.resolve, self._others))
        withheld.dropped = frozenset(dropped)
        withheld.level = Access.CALLABLE if self._adapter.runs_unlisted else Access.PASSED_THROUGH
        is_attached = any(each.restriction is withheld for each in resolver.bindings)
        if (withheld.namesakes or withheld.dropped) and not is_attached:
            self._runtime.restrict(self._agent, withheld)


class _Withheld(Restriction):
    """Keeps tools from one run, but not from its children."""

    namesakes: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    level = Access.PASSED_THROUGH
    """How far the dropped ones are admitted."""

    def access(self, name: str) -> Access:
        if name in self.namesakes:
            return Access.PASSED_THROUGH
        return self.level if name in self.dropped else Access.DECLARED

    def cache_key(self) -> Hashable:
        return self.namesakes, self.dropped, self.level


def _declares(tool: Tool, schema: ToolSchema) -> bool:
    return _is_same(tool.declaration(), schema)


def _is_same(one: ToolSchema, other: ToolSchema) -> bool:
    is_same_schema = one.parameters is other.parameters or one.parameters == other.parameters
    return is_same_schema and one.description == other.description


def _decoded(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments or {}
    return None
