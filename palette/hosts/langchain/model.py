"""A proxy for the request's model, which rewrites the request and the reply.

Middleware that is listed after `PaletteMiddleware` runs closer to the model, so rewriting in
`wrap_model_call` would hide tools and real calls from it. A proxy for the model itself is always
innermost, so every middleware sees all the tools and the real calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.factory import DYNAMIC_TOOL_ERROR_TEMPLATE
from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from palette import ToolSchema
from palette.hosts import TOOL_CALL, TOOL_SEARCH, Run, refusal_for
from palette.hosts.langchain.messages import history_as_sent, with_calls, with_instructions
from palette.hosts.langchain.streaming import showing_real_calls
from palette.hosts.langchain.tools import RuntimeTool
from palette.hosts.stand_in import StandIn

RECORD = "palette"

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "status")
_ARGUMENTS_AS_TEXT = {"type": "string", "description": "A JSON object, as its schema asks."}


@dataclass(init=False)
class BoundaryRequest(ModelRequest[Any]):
    """A request that reapplies `BoundaryModel` when later middleware replaces the model."""

    palette_run: Any = None
    runnable: Any = None
    """The names of the tools that can run, or None if other middleware may run more."""

    def __init__(
        self, *, palette_run: Run, runnable: set[str] | None, model: Any, **fields: Any
    ) -> None:
        model = model.original if type(model) is BoundaryModel else model
        names = [each.name for each in fields["tools"] if isinstance(each, BaseTool)]
        model = BoundaryModel(model, palette_run, names, runnable)
        super().__init__(model=model, **fields)
        object.__setattr__(self, "palette_run", palette_run)
        object.__setattr__(self, "runnable", runnable)


class BoundaryModel(StandIn):
    """A proxy for a chat model, which binds only the tools that the model should see."""

    def __init__(
        self, model: Any, run: Run, requested: list[str], runnable: set[str] | None
    ) -> None:
        super().__init__(model)
        self._run, self._requested, self._runnable = run, requested, runnable

    def bind(self, **options: Any) -> Any:
        return self.bind_tools([], **options)  # LangChain calls `bind` if a filter left no tool

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        self._check_runnable()
        model = self.original
        # `tool_call` must take its arguments as JSON text where a free-form object is impossible:
        # strict schemas forbid one, and LangChain converts it to an empty object for Gemini.
        as_text = bool(options.get("strict")) or _is_from_google_package(model)
        # A tool without a name gets a key that no name can collide with.
        definitions = {name_of(tool) or f"\0{at}": tool for at, tool in enumerate(tools)}
        convert = partial(_definition, arguments_as_text=as_text)
        required = [name_of(options.get("tool_choice"))]
        shown = self._run.current_step.declare(definitions, convert, required)
        # Caching middleware marks the last tool that it sees, which the model may not get.
        cache_mark = _cache_mark(tools[-1]) if tools else None
        if cache_mark and shown and not any(each is tools[-1] for each in shown):
            shown[-1] = _with_cache_mark(shown[-1], cache_mark)
        if not shown:
            options.pop("tool_choice", None)
        bound = model.bind_tools(shown, **options) if shown else model.bind(**options)
        ends_run = {name for name, tool in definitions.items() if getattr(tool, "return_direct", 0)}
        return _Bound(bound, self._run, shown, as_text, ends_run, cache_mark)

    def _check_runnable(self) -> None:
        """LangChain skips this check if any middleware has `wrap_tool_call`, as ours does."""
        if self._runnable is None:
            return
        if unknown := [name for name in self._requested if name not in self._runnable]:
            raise ValueError(
                DYNAMIC_TOOL_ERROR_TEMPLATE.format(
                    unknown_tool_names=unknown, available_tool_names=sorted(self._runnable)
                )
            )


class _Bound(StandIn):
    """A proxy for the model with its tools bound. It rewrites one request and its reply."""

    def __init__(
        self,
        bound: Any,
        run: Run,
        tools: list[Any],
        arguments_as_text: bool,
        ends_run: set[str],
        cache_mark: Any,
    ) -> None:
        super().__init__(bound)
        self._tools, self._cache_mark = tools, cache_mark
        self._run, self._arguments_as_text, self._ends_run = run, arguments_as_text, ends_run

    def invoke(self, messages: Any, *more: Any, **options: Any) -> Any:
        with showing_real_calls(self._run):
            reply = self.original.invoke(self._rewrite_messages(messages), *more, **options)
        return self._with_real_calls(reply)

    async def ainvoke(self, messages: Any, *more: Any, **options: Any) -> Any:
        with showing_real_calls(self._run):
            reply = await self.original.ainvoke(self._rewrite_messages(messages), *more, **options)
        return self._with_real_calls(reply)

    def _rewrite_messages(self, messages: Sequence[Any]) -> list[Any]:
        history = history_as_sent(messages, self._run.current_step, self._arguments_as_text)
        sent = with_instructions(history, self._run.session.instructions, self._cache_mark)
        self._run.announce_request(partial(_parts, self._tools, sent))
        return sent

    def _with_real_calls(self, reply: AIMessage) -> AIMessage:
        reasons = (reply.response_metadata.get(key) for key in _FINISH_KEYS)
        reason = next((each for each in reasons if each), None)
        calls = []
        for call in reply.tool_calls:
            is_last = call is reply.tool_calls[-1] and not reply.invalid_tool_calls
            real = self._run.current_step.real_call(
                call["name"], call["args"], refusal_for(reason, is_last)
            )
            calls.append({**call, "name": real.name, "args": real.arguments})
        if any(call["name"] in self._ends_run for call in calls):
            # The run's answer is its last message, and that must not be a search's result.
            calls.sort(key=lambda call: call["name"] != TOOL_SEARCH)
        metadata = {**reply.response_metadata, RECORD: self._run.record()}
        return with_calls(reply, calls).model_copy(update={"response_metadata": metadata})


def name_of(tool: Any) -> str:
    """Return the name in a tool, or in a `tool_choice`, of any form."""
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name", ""))
    return tool if isinstance(tool, str) else getattr(tool, "name", "")


def _parts(tools: list[Any], messages: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    system = [*takewhile(lambda each: each.type == "system", messages)]
    return (
        [each if isinstance(each, dict) else convert_to_openai_tool(each) for each in tools],
        [each.content for each in system],
        [[each.content, getattr(each, "tool_calls", None)] for each in messages[len(system) :]],
    )


def _is_from_google_package(model: Any) -> bool:
    classes = type(getattr(model, "bound", model)).__mro__
    return any(each.__module__.startswith("langchain_google_") for each in classes)


def _cache_mark(tool: Any) -> Any:
    return (getattr(tool, "extras", None) or {}).get("cache_control")


def _with_cache_mark(tool: Any, mark: Any) -> Any:
    if isinstance(tool, dict) and "function" in tool:  # this form cannot hold a mark
        function = tool["function"]
        tool = RuntimeTool(
            name=function["name"],
            description=function.get("description", ""),
            args_schema=function.get("parameters", {}),
        )
    if not isinstance(tool, BaseTool):
        return tool
    return tool.model_copy(update={"extras": {**(tool.extras or {}), "cache_control": mark}})


def _definition(schema: ToolSchema, arguments_as_text: bool) -> Any:
    parameters = schema.parameters
    if schema.name == TOOL_CALL and arguments_as_text:
        properties = parameters["properties"] | {"arguments": _ARGUMENTS_AS_TEXT.copy()}
        parameters = parameters | {"properties": properties}
    function = {"name": schema.name, "description": schema.description, "parameters": parameters}
    # LangChain adds `strict` to a bare function, but sends a whole definition as it is.
    return function if arguments_as_text else {"type": "function", "function": function}
