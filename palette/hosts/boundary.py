"""What goes to the model in one run, and what comes back.

Each step has three parts. `step` gives the runtime's tools, for the framework to hold as ordinary
ones. The framework's filters then see every tool, and `declare` shortens what they have left.
At last `real_call` turns each call in the reply into the one that the framework is to make.

A call that must not run never gets to the framework under its tool's name. It becomes a call of
`tool_call`, which the framework holds too, and which only ever explains a refusal.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from palette import Agent, Session, Tool, ToolResult, ToolSchema
from palette.hosts.adapter import Adapter
from palette.hosts.own_tools import OwnTools, is_same_definition
from palette.hosts.step import Step, StepRestriction
from palette.hosts.words import RealCall, reworded
from palette.manager import TOOL_SEARCH
from palette.runtime import cached_per_tool
from palette.session import TOOL_CALL, Call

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
        self,
        adapter: Adapter,
        agent: Agent,
        state: Mapping[str, Any] | None,
        end_turn: Callable[[], None],
    ) -> None:
        self._adapter, self._agent, self._state, self._end_turn = adapter, agent, state, end_turn
        self._palette, self._runtime = adapter.palette, adapter.palette.runtime
        self._session: Session | None = None
        self._own = OwnTools(adapter, agent)
        self._step = Step()
        self._restriction = StepRestriction(adapter.runs_unlisted)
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
        self._own.replace(own)

    def step(self, others: Iterable[str]) -> list[ToolSchema]:
        """Begin a step, and return the runtime's tools that the framework is to hold in it.

        Args:
            others: Names of the tools that are attached directly to the agent. A runtime tool with
                the same name is hidden for this run.
        """
        with self._runtime.batch():
            self._step = step = Step(others=set(others))
            if self._agent.alive:
                self._restrict(filtered=())
                hidden = self._palette.hidden(self._agent) if self._palette.loaded else []
                tools = [*self._runtime.requested(self._agent), *hidden]
                step.tools = {tool.name: tool for tool in tools if tool.name not in step.others}
        ours = [tool for _, tool in sorted(step.tools.items()) if not tool.external]
        return [*map(_declaration, ours), _REFUSER]

    def permits(self, name: str) -> bool:
        """Tell whether the run may have a tool in this step, hidden or not."""
        return name in self._step.tools

    def schema(self, name: str) -> ToolSchema:
        """Return the definition of a tool that the run `permits`, or of `tool_call`."""
        return _REFUSER if name == TOOL_CALL else self._step.tools[name].declaration()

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
            self._end_turn()
        step = self._step
        step.others = [name for name in definitions if not self._is_ours(name)]
        passed = {name: step.tools[name] for name in definitions if name in step.tools}
        self.leave_out(step.tools.keys() - passed.keys())
        has_search = TOOL_SEARCH in definitions
        if TOOL_SEARCH in step.tools and not has_search:
            required = passed  # a filter has made the choice that a search would have
        required = [name for name in required if name in passed]
        self._unlock(required)
        declared = {name: definitions[name] for name in step.others}
        for schema in self.session.schemas():
            name = self.session.real_name(schema.name, None)
            if name in passed:
                is_unchanged = is_same_definition(_declaration(passed[name]), schema)
                is_plain = is_unchanged and name == schema.name
                declared[name] = definitions[name] if is_plain else convert(schema)
            elif has_search and name not in step.tools and name not in step.others:
                declared[name] = convert(schema)  # `tool_call`, or what a fixed list began with
        missing = [definitions[name] for name in required if name not in declared]
        return [*declared.values(), *missing]

    def leave_out(self, dropped: Collection[str]) -> None:
        """Keep the tools that the framework's filters drop in this step from every search.

        `declare` does this, and so only an adapter that cannot reach the model calls it.
        """
        with self._runtime.batch():
            if self._agent.alive:
                self._restrict(dropped)
                # A resumed call may have opened the session, whose catalog then names these tools.
                if dropped and self._session and not self._has_declared:
                    self._state, self._session = self._session.state(), None
            self._has_declared = True

    def real_call(self, name: str, arguments: Any, refusal: ToolResult | None = None) -> RealCall:
        """Turn a call of the model's into the one that the framework is to see.

        Args:
            name: As the model gave it.
            arguments: A dict, or JSON text.
            refusal: What `refusal_for` says of the reply's finish reason.
        """
        if name in self._step.others or (
            name in self._own and not refusal and self._can_call(name)
        ):
            return RealCall(name, arguments)  # the framework reads its own tools' arguments
        call = self.session.resolve_call(Call(None, name, arguments, refusal))
        if call.refusal or call.name == TOOL_CALL:
            why = refusal.text if refusal else _MISUSED
            return reworded(name, arguments, TOOL_CALL, {"name": call.name, "why": why})
        if not self._can_call(call.name):
            refused = {"name": call.name, "arguments": call.arguments}
            return reworded(name, arguments, TOOL_CALL, refused)
        tool = self._step.tools[call.name]
        given = call.arguments if tool.external else tool.read(call.arguments)
        if call.name == name and given == _decoded(arguments):
            return RealCall(name, arguments)
        return reworded(name, arguments, call.name, given)

    def _is_ours(self, name: str) -> bool:
        return name in self._step.tools or name in self._own or name == TOOL_CALL

    def _can_call(self, name: str) -> bool:
        if name not in self._step.tools:
            return False
        if self._adapter.runs_unlisted and name in self._restriction.filtered:
            self._unlock([name])  # no search can, and without a palette the call would run
        return self._runtime.get(name, self.session.agent) is not None

    def _unlock(self, names: list[str]) -> None:
        if names and self._palette.loaded and self._agent.alive:
            self._palette.restore(self.session.agent, names)

    def _restrict(self, filtered: Collection[str]) -> None:
        resolver, restriction = self._runtime.resolver(self._agent), self._restriction
        restriction.shadowed = frozenset(filter(resolver.resolve, self._step.others))
        restriction.filtered = frozenset(filtered)
        is_attached = any(each.restriction is restriction for each in resolver.bindings)
        if (restriction.shadowed or restriction.filtered) and not is_attached:
            self._runtime.restrict(self._agent, restriction)


@cached_per_tool
def _declaration(tool: Tool) -> ToolSchema:
    """Return the same object at each step, so that adapters can keep what they make of it."""
    return tool.declaration()


def _decoded(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments or {}
    return None
