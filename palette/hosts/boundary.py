"""The boundary between a framework and its model: rewrites one run's requests and replies.

The framework must see every tool and the real calls, or its filters and hooks would miss some. The
model must see only the visible tools, and its own original calls. So in each step, an adapter calls
these methods in order:

1. `step` returns the runtime tools, hidden or not, which the adapter gives to the framework as
   ordinary tools.
2. After the framework's filters and hooks, `declare` reduces the request's tools to the list that
   the model gets. `as_sent` and `result_as_sent` rewrite the history for the model.
3. Before any hook sees the reply, `real_call` turns each of its calls into the real call.

A call that must not run, such as a guess at a hidden tool, never reaches the framework under the
tool's name. `real_call` turns it into a refusal: a call of `tool_call` that names the tool. The
framework holds a `tool_call` tool for this purpose alone, and running it returns the error.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from palette import Agent, Session, Tool, ToolResult, ToolSchema
from palette.hosts.adapter import Adapter
from palette.hosts.framework_tools import FrameworkTools, is_same_definition
from palette.hosts.step import Step, StepRestriction
from palette.hosts.history import RealCall, decoded, refused_as_sent, rewritten_call, wrapped
from palette.manager import TOOL_SEARCH, Briefing
from palette.runtime import cached_per_tool
from palette.session import TOOL_CALL, Call, not_read_yet

Definition = TypeVar("Definition")

_REFUSAL_TOOL = ToolSchema(
    name=TOOL_CALL,
    description="Explains why a call did not run.",
    parameters={"type": "object", "properties": {}, "additionalProperties": True},
)
_TEXT_KEYS = ("text", "result", "error")
_MALFORMED_CALL = (
    f"Call the tools in your list directly. If it has {TOOL_CALL}, call others with exactly "
    '{"name": "...", "arguments": {...}}. Arguments must be a JSON object. Call again.'
)


class Boundary:
    """Rewrites one run's requests to the model, and the model's replies. `Run` creates it."""

    def __init__(
        self,
        adapter: Adapter,
        agent: Agent,
        state: Mapping[str, Any] | None,
        history: Sequence[tuple[str, Any]],
        end_turn: Callable[[bool], None],
    ) -> None:
        self._adapter, self._agent, self._state, self._end_turn = adapter, agent, state, end_turn
        self._palette, self._runtime = adapter.palette, adapter.palette.runtime
        self._history = history
        self._session: Session | None = None
        self._declared: Collection[str] = ()
        self._framework_tools = FrameworkTools(adapter, agent)
        self._step = Step()
        self._direct: set[str] = set()
        """The directly attached tools, with those that a filter removes from the request."""
        self._restriction = StepRestriction(adapter.runs_unlisted)
        self._has_declared = False

    @property
    def session(self) -> Session:
        """The run's session.

        After `declare`, put its `instructions` at the start of the system prompt. There they lie
        before any cache mark, and before any text that differs between conversations.
        """
        with self._runtime.batch():
            if self._session is None:
                small_model = self._adapter.small_model
                self._session = Session(
                    self._palette,
                    self._agent,
                    self._adapter.fixed is not False and not small_model,
                    self._state,
                    small_model=small_model,
                )
            session, history, self._history = self._session, self._history, ()
        if history and self._palette.loaded:  # outside the lock, because `recover` runs searches
            session.open()  # build the prompt prefix before anything is unlocked
            calls = [session.resolve_call(Call(None, *each)) for each in history]
            made = [call for call in calls if not call.refusal and call.sent.name != TOOL_CALL]
            self._palette.recover(self._agent, [(call.name, call.arguments) for call in made])
        return session

    @property
    def has_declared(self) -> bool:
        """Whether the run has made a request. If not, its calls resume those of an earlier run."""
        return self._has_declared

    def offer(self, own: Iterable[ToolSchema]) -> None:
        """Replace the framework tools that are hidden and searchable in this run."""
        self._framework_tools.replace(own)

    def step(
        self, others: Iterable[str], needed: Iterable[str] | None = None, message: str = ""
    ) -> list[ToolSchema]:
        """Begin a step, and return the runtime tools to give to the framework.

        Args:
            others: Names of the tools that are attached directly to the agent. A runtime tool with
                the same name is unavailable in this run.
            needed: The hidden tools to include, such as those of paused calls. None includes them
                all. A short list keeps a step fast with thousands of tools, but pass one only if no
                hook or filter can see the tools or add a call. A tool that the reply calls
                beside its search joins the step later, and the framework gets it from `schema`.
            message: The user's latest message, which is searched first for a small model.
        """
        needs_all = needed is None or not self._palette.config.enforce
        if (not needs_all or self._adapter.small_model) and self._agent.alive:
            self.session.open(message)
        with self._runtime.batch():
            self._direct = set(others)
            self._step = step = Step(others=self._direct)
            if self._agent.alive:
                self._restrict(filtered=())
                hidden = self._hidden(None if needs_all else needed)
                tools = [*self._runtime.requested(self._agent), *hidden]
                step.tools = {tool.name: tool for tool in tools if tool.name not in step.others}
        runtime_tools = [tool for _, tool in sorted(step.tools.items()) if not tool.external]
        return [*map(_declaration, runtime_tools), _REFUSAL_TOOL]

    def permits(self, name: str) -> bool:
        """Tell whether a tool, hidden or not, is among this step's runtime and framework tools."""
        return name in self._step.tools

    def schema(self, name: str) -> ToolSchema:
        """Return the definition of a tool that the run `permits`, or of `tool_call`."""
        return (
            _REFUSAL_TOOL
            if name == TOOL_CALL
            else _declaration(self._step.tools[name]).model_copy(deep=True)
        )

    def declare(
        self,
        definitions: Mapping[str, Definition],
        convert: Callable[[ToolSchema], Definition],
        required: Iterable[str] = (),
    ) -> list[Definition]:
        """Reduce the tools of the framework's request to the list that the model gets.

        Args:
            definitions: All the tools in the request, by name, in the framework's form. A tool of
                this step that is missing here was filtered out, so searches will not find it.
            convert: Builds a definition in the framework's form. It is used if a tool needs an
                encoded name or an adapted schema, or is not in `definitions`.
            required: The tools that the request tells the model to call. They need no search.
        """
        self._end_turn(not self._has_declared)
        step = self._step
        step.others = [name for name in definitions if not self._is_managed(name)]
        unfiltered = {name: step.tools[name] for name in definitions if name in step.tools}
        self.leave_out(step.tools.keys() - unfiltered.keys())
        has_search = TOOL_SEARCH in definitions
        if TOOL_SEARCH in step.tools and not has_search:
            required = unfiltered  # a filter removed the search, so show all the remaining tools
        required = [name for name in required if name in unfiltered or self._is_outside_step(name)]
        self._unlock(required)
        self.session.forget_long_results()
        declared = {name: definitions[name] for name in step.others}
        for schema in self.session.schemas():
            name = self.session.real_name(schema.name, None)
            if name in unfiltered:
                is_unchanged = is_same_definition(_declaration(unfiltered[name]), schema)
                is_plain = is_unchanged and name == schema.name
                declared[name] = definitions[name] if is_plain else convert(schema)
            elif has_search and name not in step.tools and name not in step.others:
                # This is `tool_call`, or a tool that is gone but must stay in a fixed list.
                declared[name] = convert(schema)
        undeclared = unfiltered.keys() - declared
        declared |= {name: definitions[name] for name in required if name in undeclared}
        self._declared = declared.keys()
        return [*declared.values()]

    def as_sent(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Return a call in the history as the model should see it. Call `declare` first."""
        has_tool_call = TOOL_CALL in self._declared
        if name == TOOL_CALL:
            name, arguments = refused_as_sent(arguments, has_tool_call)
            return name if name == TOOL_CALL else self.session.wire_name(name), arguments
        real = self.session.real_name(name, None)
        if real in self._step.others or not (self._is_managed(real) or self._is_outside_step(real)):
            return name, arguments
        if has_tool_call and real not in self._declared:
            return wrapped(real, arguments)
        return self.session.wire_name(real), arguments

    def result_as_sent(self, name: str, id: str | None, content: Any) -> Any:
        """Return a result in the history as the model should see it.

        A runtime tool's result is cut if it is too long. A framework tool's never is.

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

        `real_call` refuses the model's calls of hidden tools. So if this tool is still hidden, the
        host made the call or approved it.
        """
        if name in self._step.tools and self._runtime.get(name, self._agent) is None:
            self._unlock([name])

    def leave_out(self, dropped: Collection[str]) -> None:
        """Exclude from searches the tools that the framework's filters dropped in this step.

        `declare` calls this. An adapter needs it only if it cannot intercept the model's request.
        """
        with self._runtime.batch():
            if self._agent.alive:
                self._restrict(dropped)
                # A resumed call may have opened the session already, with these tools in its
                # catalog.
                if dropped and not self._has_declared:
                    self._reopen()
            self._has_declared = True  # here, as an adapter may call only this and never `declare`

    def real_call(self, name: str, arguments: Any, refusal: ToolResult | None = None) -> RealCall:
        """Turn the model's original call into the real call, or into a refusal.

        Args:
            name: As the model gave it.
            arguments: A dict, or JSON text.
            refusal: The result of `refusal_for` for the reply's finish reason.
        """
        if name in self._step.others or (self._adapter.runs_unlisted and name in self._direct):
            return RealCall(name, arguments)
        # The framework parses and coerces a framework tool's arguments itself. But if the run has
        # guards, the tool must get the same coerced arguments that the guards check.
        is_guarded = self._agent.alive and self._runtime.is_guarded(self._agent)
        is_direct_framework_call = (
            name in self._framework_tools and not refusal and self._can_call(name)
        )
        call = self.session.resolve_call(Call(None, name, arguments, refusal))
        if is_direct_framework_call and (call.refusal or not is_guarded):
            return RealCall(name, arguments)
        # A refusal omits the arguments, because a hook that redacts by tool name would miss them.
        refused: dict[str, Any] = {"name": call.name}
        if name != TOOL_CALL:
            refused["direct"] = True  # so that `as_sent` does not wrap it in `tool_call`
        if call.refusal or call.name == TOOL_CALL:
            refused["why"] = refusal.text if refusal else _MALFORMED_CALL
        elif call.name in self._step.searches and self._step.tools[call.name].makes_changes:
            refused["why"] = not_read_yet(call.name)
        if "why" in refused or not (call.name in self._step.searches or self._can_call(call.name)):
            return rewritten_call(arguments, TOOL_CALL, refused)
        if call.name == TOOL_SEARCH:
            self._expect_calls_beside(call.arguments)
        tool = self._step.tools[call.name]
        is_read_by_framework = tool.external and not is_guarded
        given = call.arguments if is_read_by_framework else tool.read(call.arguments)
        if call.name == name and given == decoded(arguments):
            return RealCall(name, arguments)
        return rewritten_call(arguments, call.name, given)

    def search_for(self, name: str) -> dict[str, Any] | None:
        """Return the arguments of the search, in this step's reply, that loads a tool by name."""
        return self._step.searches.get(name)

    def _expect_calls_beside(self, search: dict[str, Any]) -> None:
        """Let the reply's later calls use the tools that a search names, before it has run."""
        with self._runtime.batch():
            for tool in self._hidden(Briefing(self._palette, self._agent).named_in_search(search)):
                self._step.tools.setdefault(tool.name, tool)
                self._step.searches[tool.name] = search

    def _hidden(self, names: Iterable[str] | None) -> list[Tool]:
        """Return all the hidden tools, or those among `names`."""
        if not self._palette.loaded:
            return []
        if names is None:
            return self._palette.hidden(self._agent)
        resolver = self._runtime.resolver(self._agent)
        hidden = [n for n in names if self._palette.explain(self._agent, n).status == "hidden"]
        return [*filter(None, (resolver.nearest(name)[0] for name in hidden))]

    def _is_outside_step(self, name: str) -> bool:
        """Tell whether the runtime has a tool that the framework was not given in this step."""
        with self._runtime.batch():
            is_known = self._agent.alive and self._runtime.resolver(self._agent).nearest(name)[0]
        return bool(is_known) and name not in self._step.tools and name not in self._step.others

    def _reopen(self) -> None:
        """Rebuild the session and its prompt prefix at the next use, keeping the unlocks."""
        if self._session and self._agent.alive:
            self._state, self._session = self._session.state(), None

    def _is_managed(self, name: str) -> bool:
        """Tell whether a name is a runtime tool of this step, a framework tool or `tool_call`."""
        return name in self._step.tools or name in self._framework_tools or name == TOOL_CALL

    def _can_call(self, name: str) -> bool:
        if name not in self._step.tools:
            return False
        if self._adapter.runs_unlisted and name in self._restriction.filtered:
            # No search can unlock a filtered tool, yet without a palette the framework would run
            # it.
            self._unlock([name])
        return self._runtime.get(name, self.session.agent) is not None

    def _unlock(self, names: list[str]) -> None:
        if names and self._palette.loaded and self._agent.alive:
            self._palette.restore(self.session.agent, names)

    def _restrict(self, filtered: Collection[str]) -> None:
        """Update the step's restriction, and attach it to the agent once it is needed."""
        resolver, restriction = self._runtime.resolver(self._agent), self._restriction
        restriction.shadowed = frozenset(filter(resolver.resolve, self._step.others))
        restriction.filtered = frozenset(filtered)
        is_attached = any(each.restriction is restriction for each in resolver.bindings)
        if (restriction.shadowed or restriction.filtered) and not is_attached:
            self._runtime.restrict(self._agent, restriction)


@cached_per_tool
def _declaration(tool: Tool) -> ToolSchema:
    """Return the same object at each step, so that adapters can cache its conversion."""
    return tool.declaration().model_copy(update={"name": tool.name})
