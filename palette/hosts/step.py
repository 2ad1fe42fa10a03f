"""One step of a run: a request to the model, and the calls in its reply.

The framework must see every tool and the real calls, or its filters and hooks would miss some. The
model must see only the visible tools, and its own original calls. A step translates between them:

1. `schemas` has the runtime tools, hidden or not, which the adapter gives to the framework as
   ordinary tools.
2. After the framework's filters and hooks, `declare` reduces the request's tools to the list that
   the model gets. `as_sent` and `result_as_sent` rewrite the history for the model.
3. Before any hook sees the reply, `real_call` turns each of its calls into the real call.

A call that must not run, such as a guess at a hidden tool, never reaches the framework under the
tool's name. `real_call` turns it into a refusal: a call of `tool_call` that names the tool. The
framework holds a `tool_call` tool for this purpose alone, and running it returns the error.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from palette import Tool, ToolResult, ToolSchema
from palette.hosts.framework_tools import is_same_definition
from palette.hosts.history import RealCall, decoded, refused_as_sent, rewritten_call, wrapped
from palette.hosts.run_tools import RunTools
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


class Step:
    """Rewrites one request to the model, and the model's reply. `Run.step` creates it."""

    def __init__(
        self,
        run: RunTools,
        tools: Iterable[Tool],
        direct: Collection[str],
        end_turn: Callable[[bool], None],
    ) -> None:
        self._run, self._agent, self._end_turn = run, run.agent, end_turn
        self._palette, self._runtime = run.adapter.palette, run.adapter.palette.runtime
        self._tools = {tool.name: tool for tool in tools if tool.name not in direct}
        """The runtime tools and framework tools that the run may use, hidden or not."""
        self._direct = direct
        self._others = direct
        """The direct tools that are in the request, once the framework's filters have run."""
        self._declared: Collection[str] = ()
        self._searches: dict[str, dict[str, Any]] = {}
        """For each tool that the reply loads by name, the arguments of that search."""

    def schemas(self) -> list[ToolSchema]:
        """Return the runtime tools to give to the framework. Do not change them."""
        tools = [self._tools[name] for name in sorted(self._tools)]
        return [*(_declaration(tool) for tool in tools if not tool.external), _REFUSAL_TOOL]

    def permits(self, name: str) -> bool:
        """Tell whether a tool, hidden or not, is among this step's runtime and framework tools."""
        return name in self._tools

    def schema(self, name: str) -> ToolSchema:
        """Return the definition of a tool that the step `permits`, or of `tool_call`."""
        return (
            _REFUSAL_TOOL
            if name == TOOL_CALL
            else _declaration(self._tools[name]).model_copy(deep=True)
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
        self._end_turn(not self._run.has_declared)
        self._others = [name for name in definitions if not self._is_managed(name)]
        unfiltered = {name: self._tools[name] for name in definitions if name in self._tools}
        with self._runtime.batch():
            if self._agent.alive:
                self._run.rule_out(self._others, self._tools.keys() - unfiltered.keys())
            self._run.has_declared = True
        has_search = TOOL_SEARCH in definitions
        if TOOL_SEARCH in self._tools and not has_search:
            required = unfiltered  # a filter removed the search, so show all the remaining tools
        required = [name for name in required if name in unfiltered or self._is_outside_step(name)]
        self._run.unlock(required)
        self._run.conversation.forget_long_results()
        declared = {name: definitions[name] for name in self._others}
        for schema in self._run.conversation.schemas():
            name = self._run.session.real_name(schema.name, None)
            if name in unfiltered:
                is_unchanged = is_same_definition(_declaration(unfiltered[name]), schema)
                is_plain = is_unchanged and name == schema.name
                declared[name] = definitions[name] if is_plain else convert(schema)
            elif has_search and name not in self._tools and name not in self._others:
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
            return name if name == TOOL_CALL else self._run.conversation.wire_name(name), arguments
        real = self._run.session.real_name(name, None)
        if real in self._others or not (self._is_managed(real) or self._is_outside_step(real)):
            return name, arguments
        if has_tool_call and real not in self._declared:
            return wrapped(real, arguments)
        return self._run.conversation.wire_name(real), arguments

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
            if limit is None or len(content) <= limit or name in self._others:
                return content
            return self._run.conversation.shorten(
                self._run.session.real_name(name, None), id or "", content
            )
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
        if name in self._tools and self._runtime.get(name, self._agent) is None:
            self._run.unlock([name])

    def real_call(self, name: str, arguments: Any, refusal: ToolResult | None = None) -> RealCall:
        """Turn the model's original call into the real call, or into a refusal.

        Args:
            name: As the model gave it.
            arguments: A dict, or JSON text.
            refusal: The result of `refusal_for` for the reply's finish reason.
        """
        if name in self._others or (self._run.adapter.runs_unlisted and name in self._direct):
            return RealCall(name, arguments)
        # The framework parses and coerces a framework tool's arguments itself. But if the run has
        # guards, the tool must get the same coerced arguments that the guards check.
        is_guarded = self._agent.alive and self._runtime.is_guarded(self._agent)
        is_direct_framework_call = (
            name in self._run.framework_tools and not refusal and self._can_call(name)
        )
        call = self._run.conversation.resolve_call(Call(None, name, arguments, refusal))
        if is_direct_framework_call and (call.refusal or not is_guarded):
            return RealCall(name, arguments)
        # A refusal omits the arguments, because a hook that redacts by tool name would miss them.
        refused: dict[str, Any] = {"name": call.name}
        if name != TOOL_CALL:
            refused["direct"] = True  # so that `as_sent` does not wrap it in `tool_call`
        if call.refusal or call.name == TOOL_CALL:
            refused["why"] = refusal.text if refusal else _MALFORMED_CALL
        elif call.name in self._searches and self._tools[call.name].makes_changes:
            refused["why"] = not_read_yet(call.name)
        if "why" in refused or not (call.name in self._searches or self._can_call(call.name)):
            return rewritten_call(arguments, TOOL_CALL, refused)
        if call.name == TOOL_SEARCH:
            self._expect_calls_beside(call.arguments)
        tool = self._tools[call.name]
        is_read_by_framework = tool.external and not is_guarded
        given = call.arguments if is_read_by_framework else tool.read(call.arguments)
        if call.name == name and given == decoded(arguments):
            return RealCall(name, arguments)
        return rewritten_call(arguments, call.name, given)

    def search_for(self, name: str) -> dict[str, Any] | None:
        """Return the arguments of the search, in this step's reply, that loads a tool by name."""
        return self._searches.get(name)

    def _expect_calls_beside(self, search: dict[str, Any]) -> None:
        """Let the reply's later calls use the tools that a search names, before it has run."""
        with self._runtime.batch():
            for tool in self._run.hidden(
                Briefing(self._palette, self._agent).named_in_search(search)
            ):
                self._tools.setdefault(tool.name, tool)
                self._searches[tool.name] = search

    def _is_outside_step(self, name: str) -> bool:
        """Tell whether the runtime has a tool that the framework was not given in this step."""
        is_given = name in self._tools or name in self._others
        return not is_given and self._run.is_registered(name)

    def _is_managed(self, name: str) -> bool:
        """Tell whether a name is a runtime tool of this step, a framework tool or `tool_call`."""
        return name in self._tools or name in self._run.framework_tools or name == TOOL_CALL

    def _can_call(self, name: str) -> bool:
        if name not in self._tools:
            return False
        if self._run.adapter.runs_unlisted and name in self._run.restriction.filtered:
            # No search can unlock a filtered tool, yet without a palette the framework would run
            # it.
            self._run.unlock([name])
        return self._runtime.get(name, self._run.session.agent) is not None


@cached_per_tool
def _declaration(tool: Tool) -> ToolSchema:
    """Return the same object at each step, so that adapters can cache its conversion."""
    return tool.declaration().model_copy(update={"name": tool.name})
