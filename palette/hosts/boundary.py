"""What goes to the model in one run, and what comes back.

Each step has three parts:

1. `step` gives the runtime's tools, for the framework to hold as ordinary tools. So its filters
   and hooks see every tool, hidden or not.
2. `declare` shortens what the filters have left to the list that the model gets. `as_sent` and
   `result_as_sent` then turn the history into what the model is to see.
3. `real_call` turns each call in the reply into the call that the framework is to make.

A call that must not run never reaches the framework under its tool's name. It becomes a call of
`tool_call`, which the framework holds too, and which only ever explains a refusal.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from palette import Agent, Session, Tool, ToolResult, ToolSchema
from palette.hosts.adapter import Adapter
from palette.hosts.own_tools import OwnTools, is_same_definition
from palette.hosts.step import Step, StepRestriction
from palette.hosts.words import RealCall, decoded, refused_as_sent, reworded, wrapped
from palette.manager import TOOL_SEARCH
from palette.runtime import cached_per_tool
from palette.session import TOOL_CALL, Call, wire_name

Definition = TypeVar("Definition")

_REFUSER = ToolSchema(
    name=TOOL_CALL,
    description="Explains why a call did not run.",
    parameters={"type": "object", "properties": {}, "additionalProperties": True},
)
_REJECTS_CHANGED_LIST = re.compile("claude|anthropic", re.IGNORECASE).search
_TEXT_KEYS = ("text", "result", "error")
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
        history: Sequence[tuple[str, Any]],
        end_turn: Callable[[], None],
    ) -> None:
        self._adapter, self._agent, self._state, self._end_turn = adapter, agent, state, end_turn
        self._palette, self._runtime = adapter.palette, adapter.palette.runtime
        self._history, self._is_fixed = history, bool(adapter.fixed)
        self._session: Session | None = None
        self._declared: Collection[str] = ()
        self._own = OwnTools(adapter, agent)
        self._step = Step()
        self._restriction = StepRestriction(adapter.runs_unlisted)
        self._has_declared = False

    @property
    def session(self) -> Session:
        """The run's session. Its `instructions` belong in each request, after `declare`."""
        with self._runtime.batch():
            if self._session is None:
                self._session = Session(self._palette, self._agent, self._is_fixed, self._state)
            session, history, self._history = self._session, self._history, ()
        if history and self._palette.loaded:  # outside the lock, as it searches
            session.schemas()  # the first request is fixed before anything is unlocked
            calls = [session.resolve_call(Call(None, *each)) for each in history]
            made = [call for call in calls if not call.refusal and call.sent.name != TOOL_CALL]
            self._palette.recover(self._agent, [(call.name, call.arguments) for call in made])
        return session

    def offer(self, own: Iterable[ToolSchema]) -> None:
        """Replace the framework's own tools that this run hides and searches."""
        self._own.replace(own)

    def step(self, others: Iterable[str], needed: Iterable[str] | None = None) -> list[ToolSchema]:
        """Begin a step, and return the runtime's tools that the framework is to hold in it.

        Args:
            others: Names of the tools that are attached directly to the agent. A runtime tool with
                the same name is hidden for this run.
            needed: For a framework in which nothing else can see the tools or add a call. It then
                holds only the visible tools and these, such as those of paused calls. That keeps
                a step quick with thousands of tools.
        """
        holds_all = needed is None or not self._palette.config.enforce
        if not holds_all and self._agent.alive:
            self.session.schemas()  # a stored state brings its unlocks back
        with self._runtime.batch():
            self._step = step = Step(others=set(others))
            if self._agent.alive:
                self._restrict(filtered=())
                hidden = self._hidden(None if holds_all else needed)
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
        model: str = "",
    ) -> list[Definition]:
        """Return the short list that the model is to get.

        Args:
            definitions: All the tools in the framework's request, by name. Ours that it lacks
                have been filtered out, so no search finds them.
            convert: Makes such a definition, where one of those will not do.
            required: The tools that the request tells the model to call. They need no search.
            model: The model's name, by which a fixed list is chosen if the adapter does not say.
        """
        if self._has_declared:  # the first list may be that of a paused call
            self._end_turn()
        if self._adapter.fixed is None and not self._is_fixed and _REJECTS_CHANGED_LIST(model):
            self._is_fixed = True
            self._reopen()
        step = self._step
        step.others = [name for name in definitions if not self._is_ours(name)]
        passed = {name: step.tools[name] for name in definitions if name in step.tools}
        self.leave_out(step.tools.keys() - passed.keys())
        has_search = TOOL_SEARCH in definitions
        if TOOL_SEARCH in step.tools and not has_search:
            required = passed  # a filter has made the choice that a search would have
        required = [name for name in required if name in passed or self._is_unheld(name)]
        self._unlock(required)
        self.session.forget_long_results()
        declared = {name: definitions[name] for name in step.others}
        for schema in self.session.schemas():
            name = self.session.real_name(schema.name, None)
            if name in passed:
                is_unchanged = is_same_definition(_declaration(passed[name]), schema)
                is_plain = is_unchanged and name == schema.name
                declared[name] = definitions[name] if is_plain else convert(schema)
            elif has_search and name not in step.tools and name not in step.others:
                declared[name] = convert(schema)  # `tool_call`, or what a fixed list began with
        declared |= {
            name: definitions[name] for name in required if name in passed.keys() - declared
        }
        self._declared = declared.keys()
        return [*declared.values()]

    def as_sent(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Return a call in the history as the model is to see it, given the list of `declare`."""
        has_tool_call = TOOL_CALL in self._declared
        if name == TOOL_CALL:
            name, arguments = refused_as_sent(arguments, has_tool_call)
            return name if name == TOOL_CALL else wire_name(name), arguments
        real = self.session.real_name(name, None)
        if real in self._step.others or not (self._is_ours(real) or self._is_unheld(real)):
            return name, arguments
        if has_tool_call and real not in self._declared:
            return wrapped(real, arguments)
        return wire_name(real), arguments

    def result_as_sent(self, name: str, id: str | None, content: Any) -> Any:
        """Return a result in the history as the model is to get it: cut, if it is long.

        Args:
            name: The name of the call that it answers.
            id: That call's id.
            content: Text, or lists and dicts that hold text under `text`, `result` or `error`.
        """
        if isinstance(content, str):
            limit = self._palette.config.max_result_chars
            if limit is None or len(content) <= limit or name in self._step.others:
                return content
            return self.session.shorten(self.session.real_name(name, None), id or "", content)
        if type(content) is list:
            return [self.result_as_sent(name, id, each) for each in content]
        if type(content) is dict:
            texts = content.keys() & _TEXT_KEYS
            return content | {key: self.result_as_sent(name, id, content[key]) for key in texts}
        return content

    def admit(self, name: str) -> None:
        """Unlock the tool of a call that has reached the framework.

        `real_call` has stopped the model's guesses, so the host made this call, or approved it.
        """
        if name in self._step.tools and self._runtime.get(name, self._agent) is None:
            self._unlock([name])

    def leave_out(self, dropped: Collection[str]) -> None:
        """Keep the tools that the framework's filters drop in this step from every search.

        `declare` does this, and so only an adapter that cannot reach the model calls it.
        """
        with self._runtime.batch():
            if self._agent.alive:
                self._restrict(dropped)
                # A resumed call may have opened the session, whose catalog then names these tools.
                if dropped and not self._has_declared:
                    self._reopen()
            self._has_declared = True

    def real_call(self, name: str, arguments: Any, refusal: ToolResult | None = None) -> RealCall:
        """Turn a call of the model's into the one that the framework is to see.

        Args:
            name: As the model gave it.
            arguments: A dict, or JSON text.
            refusal: What `refusal_for` says of the reply's finish reason.
        """
        if name in self._step.others:
            return RealCall(name, arguments)
        # The framework reads its own tools' arguments, unless a guard is to judge our reading.
        is_guarded = self._agent.alive and self._runtime.is_guarded(self._agent)
        is_own = name in self._own and not refusal and self._can_call(name)
        call = self.session.resolve_call(Call(None, name, arguments, refusal))
        if is_own and (call.refusal or not is_guarded):
            return RealCall(name, arguments)
        # A refusal leaves the arguments out, as a hook that redacts by name would miss them.
        refused: dict[str, Any] = {"name": call.name} | (
            {"direct": True} if name != TOOL_CALL else {}
        )
        if call.refusal or call.name == TOOL_CALL:
            refused["why"] = refusal.text if refusal else _MISUSED
        if "why" in refused or not self._can_call(call.name):
            return reworded(name, arguments, TOOL_CALL, refused)
        tool = self._step.tools[call.name]
        given = tool.read(call.arguments) if is_guarded or not tool.external else call.arguments
        if call.name == name and given == decoded(arguments):
            return RealCall(name, arguments)
        return reworded(name, arguments, call.name, given)

    def _hidden(self, names: Iterable[str] | None) -> list[Tool]:
        """Return all the hidden tools, or those among `names`."""
        if not self._palette.loaded:
            return []
        if names is None:
            return self._palette.hidden(self._agent)
        resolver = self._runtime.resolver(self._agent)
        hidden = [n for n in names if self._palette.explain(self._agent, n).status == "hidden"]
        return [*filter(None, (resolver.nearest(name)[0] for name in hidden))]

    def _is_unheld(self, name: str) -> bool:
        """Tell whether the runtime has a tool that the framework does not hold in this step."""
        with self._runtime.batch():
            is_known = self._agent.alive and self._runtime.resolver(self._agent).nearest(name)[0]
        return bool(is_known) and name not in self._step.tools and name not in self._step.others

    def _reopen(self) -> None:
        """Have the session made anew at its next use, with the unlocks that it has now."""
        if self._session and self._agent.alive:
            self._state, self._session = self._session.state(), None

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
