"""Prepares a call's result for the model.

It formats search results, cuts long results, and repeats a tool's schema after invalid arguments if
the tool is not in the list. A result may also have to deliver newly unlocked tools. The session's
`Listing` decides whether their definitions go into the text, or are attached for the provider
format to send in its native form.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import Field, ValidationError

from palette.manager import TOOL_SEARCH, Palette, SearchOutcome, SearchResult
from palette.runtime import Agent, Tool, ToolResult, ToolSchema
from palette.session import small_model
from palette.session.calls import ResolvedCall
from palette.session.content import NO_OUTPUT, text_of, with_text
from palette.session.images import ImageBudget
from palette.session.listing import undeclared
from palette.session.long_results import LongResults
from palette.session.names import TOOL_CALL
from palette.session.prompt import Prompt


class WithTools(ToolResult):
    """A result that gives the model new tools."""

    attached: tuple[ToolSchema, ...] = Field(default=(), exclude=True)
    """The definitions that the provider format must send in its native form."""


class SearchWithTools(WithTools):
    """The result of a search in a session. Attached definitions are sent instead of the text."""

    tools: tuple[Tool, ...] = Field(default=(), exclude=True)
    """The tools that the search lets the agent call."""


class Results:
    """Prepares the results of one conversation."""

    def __init__(self, palette: Palette, agent: Agent, prompt: Prompt) -> None:
        self._palette, self._runtime, self._agent = palette, palette.runtime, agent
        self._prompt, self._translator = prompt, prompt.translator
        self.images = ImageBudget()
        self._known_by_call: dict[object, set[str]] = {}
        """For each running call, the tools that its result need not deliver."""

    @contextmanager
    def tracking_known_tools(self, call: ResolvedCall) -> Iterator[set[str]]:
        """Collect, while a call runs, the tools that `with_new_tools` need not deliver.

        These are the earlier unlocks, and the tools that a concurrent search finds or that a
        concurrent call names.
        """
        key = object()
        self._mark_known([call.name])
        self._known_by_call[key] = known = set(self._palette.unlocked(self._agent))
        try:
            yield known
        finally:
            del self._known_by_call[key]

    def for_model(self, call: ResolvedCall, tool: Tool | None, result: ToolResult) -> ToolResult:
        """Return the result with the text that the model should get."""
        if call.name == TOOL_SEARCH:
            return self._search_reply(result)
        if self._prompt.is_for_small_model and result.error_code == "not_unlocked":
            return with_text(
                result, small_model.not_loaded(call.name, self._translator.search_name)
            )
        if tool and tool.external:  # the framework formats a framework tool's results
            return result
        if tool and result.error_code == "invalid_arguments" and self._lacks_schema(call, tool):
            return _with_line(result, self._schema_lines([tool]))
        if all(part.type == "text" and not part.text.strip() for part in result.content):
            return result.model_copy(update={"text": NO_OUTPUT.text, "content": (NO_OUTPUT,)})
        return self._within_image_budget(result)

    def is_long(self, tool: Tool | None, text: str) -> bool:
        """Tell whether a result must be cut. Framework tools and `tool_result` are exempt."""
        limit = self._palette.config.max_result_chars
        is_exempt = tool is not None and (tool.external or isinstance(tool.handler, LongResults))
        return limit is not None and len(text) > limit and not is_exempt and self._agent.alive

    def cut(self, result: ToolResult, id: str) -> ToolResult:
        """Return the start and end of a long result, and keep its text for `tool_result`."""
        is_first_cut = LongResults.of(self._agent) is None
        long_results, via, attached = self._prepare_tool_result()
        text = text_of(result)
        cut = with_text(result, long_results.shortened(text, long_results.keep(id, text), via))
        return WithTools(**dict(cut), attached=attached) if is_first_cut and attached else cut

    def cut_in_history(self, text: str, id: str) -> str:
        """Cut a text that stays whole in a framework's history, identically for each request."""
        long_results, via, _ = self._prepare_tool_result()
        return long_results.shortened(text, long_results.keep_once(id, text), via)

    def with_new_tools(self, result: ToolResult, known: Collection[str]) -> ToolResult:
        """Deliver the tools that the host has unlocked during a call, as a skill does.

        Args:
            result: The call's result.
            known: The names that `tracking_known_tools` has collected.
        """
        tools = self._callable_tools(
            [name for name in self._palette.own_unlocks(self._agent) if name not in known]
        )
        return self._with_definitions(result, tools)

    def with_news(self, result: ToolResult) -> ToolResult:
        """Announce the tools that have arrived, gone or changed, if the result can hold text."""
        listing, changes = self._prompt.listing, self._prompt.changes
        if isinstance(result, SearchWithTools) and not listing.search_has_text(
            bool(result.attached)
        ):
            return result
        lines, changed = changes.take_news(listing.is_current)
        announced = _with_line(result, "\n".join(lines)) if lines else result
        return self._with_definitions(announced, changed)

    def after_change(self, tool: Tool) -> ToolResult:
        """Return the result of a call that was written for an earlier definition of its tool."""
        text = f"The definition of {tool.name!r} has changed, so it did not run. Call it again."
        return self._with_definitions(ToolResult.error("invalid_arguments", text), [tool])

    def _within_image_budget(self, result: ToolResult) -> ToolResult:
        may_be_claude = "anthropic" in self._prompt.listing.providers
        if result.is_error or not may_be_claude:
            return result
        content = tuple(p if p.type == "text" else self.images.admit(p) for p in result.content)
        if content == result.content:
            return result
        reduced = result.model_copy(update={"content": content})
        return reduced.model_copy(update={"text": text_of(reduced)})

    def _with_definitions(self, result: ToolResult, tools: Sequence[Tool]) -> ToolResult:
        if not tools:
            return result
        self._prompt.changes.mark_read(tools)
        schemas, listed = self._translator.declare(tools), self._prompt.listed()
        attached, as_text = self._prompt.listing.deliver_with_text(schemas, listed)
        if as_text and TOOL_CALL in listed:
            unlisted = [tool for tool in tools if self._translator.wire_name(tool.name) in as_text]
            return _with_line(result, self._schema_lines(unlisted))
        if not attached:
            return result
        reply = result if isinstance(result, WithTools) else WithTools(**_fields(result))
        return reply.model_copy(update={"attached": (*reply.attached, *attached.values())})

    def _schema_lines(self, tools: Sequence[Tool]) -> str:
        lines = [tool.declaration().model_dump_json() for tool in tools]
        introductions = filter(None, map(self._translator.introduction, tools))
        return "\n".join([f"Call through {TOOL_CALL}:", *lines, *introductions])

    def long_results(self) -> LongResults:
        """Return the agent's store of cut results. The first use registers `tool_result`."""
        palette = self._palette  # not `self`, so that the agent does not keep its session alive
        with self._runtime.batch():
            return LongResults.of(self._agent) or LongResults.attach(
                self._runtime, self._agent, lambda: palette.config.max_result_chars
            )

    def _mark_known(self, names: Sequence[str]) -> None:
        for known in [*self._known_by_call.values()]:
            known.update(names)

    def _lacks_schema(self, call: ResolvedCall, tool: Tool) -> bool:
        """Tell whether the model knows the tool only from text, which it may have lost since."""
        listed = self._prompt.listed()
        is_listed = not undeclared(self._translator.declare([tool]), listed)
        return TOOL_CALL in listed and (call.sent.name == TOOL_CALL or not is_listed)

    def _prepare_tool_result(self) -> tuple[LongResults, str, tuple[ToolSchema, ...]]:
        """Make `tool_result` available to the model.

        Returns:
            Its handler, the phrase to add if it must be called through `tool_call`, and its
            definition if that must be attached to the result.
        """
        with self._runtime.batch():
            long_results = self.long_results()
            schemas = self._translator.declare([self._agent.local_tools[long_results.name]])
            listed = self._prompt.listed()
            attached, as_text = self._prompt.listing.deliver_with_text(schemas, listed)
        via = f" through {TOOL_CALL}" if as_text and TOOL_CALL in listed else ""
        return long_results, via, (*attached.values(),)

    def _search_reply(self, result: ToolResult) -> ToolResult:
        try:
            whole = result.found if isinstance(result, SearchOutcome) else result.value
            found = SearchResult.model_validate(whole)
        except ValidationError:
            return result  # the search was refused, or a wrapper replaced its result
        tools = self._to_deliver(found)
        self._mark_known([tool.name for tool in tools])
        self._prompt.changes.mark_read(tools)
        schemas, listed = self._translator.declare(tools), self._prompt.listed()
        attached, as_text = self._prompt.listing.deliver(schemas, listed)
        wire_name = self._translator.wire_name
        unlisted = [tool for tool in tools if wire_name(tool.name) in as_text]
        if self._prompt.is_for_small_model and not unlisted:
            text = small_model.search_text(found, [*schemas])
        else:
            text = _search_text(
                found,
                wire_name,
                direct=(schemas.keys() | listed.keys()) - as_text.keys(),
                as_text={tool.name for tool in unlisted},
                definitions=self._schema_lines(unlisted) if unlisted else "",
                broken=sorted(tool.name for tool in tools if wire_name(tool.name) not in schemas),
            )
        if not self._prompt.listing.search_has_text(bool(attached)):
            self._prompt.changes.postponed = found.outages.copy()
        return SearchWithTools(
            value=result.value, text=text, tools=(*tools,), attached=(*attached.values(),)
        )

    def _to_deliver(self, found: SearchResult) -> list[Tool]:
        """Return the tools to deliver, with already unlocked ones that the model may have lost."""
        config = self._palette.config
        again = found.wanted_again
        if not config.max_load_bytes:
            again = [*dict.fromkeys([*again, *found.already_loaded[: config.max_results]])]
        names = [*again, *(match.name for match in found.matches if match.enabled)]
        return self._callable_tools(names)

    def _callable_tools(self, names: Sequence[str]) -> list[Tool]:
        tools = (self._runtime.get(name, self._agent) for name in names)
        return [tool for tool in tools if tool is not None]


def _search_text(
    found: SearchResult,
    wire_name: Callable[[str], str],
    direct: Collection[str],
    as_text: Collection[str],
    definitions: str,
    broken: Sequence[str],
) -> str:
    """Return the text of a search result.

    Args:
        found: The result.
        wire_name: Gives a tool's provider-safe name.
        direct: The provider-safe names that the model can call without `tool_call`.
        as_text: The tools whose definitions go into the text.
        definitions: Those definitions.
        broken: The names of the tools that were found, but whose schemas no provider accepts.
    """

    def callable_name(name: str) -> str:
        return wire_name(name) if wire_name(name) in direct else name

    loaded = [name for name in found.already_loaded if name not in as_text]
    remainder = found.model_copy(
        update={
            "matches": [
                match.model_copy(update={"name": callable_name(match.name)})
                for match in found.matches
                if match.name not in as_text
            ],
            "unmentioned": [],
            "outages": [],
            "already_loaded": [callable_name(name) for name in loaded if wire_name(name) in direct],
        }
    )
    lines = found.caveat()
    lines += [definitions, *remainder.lines()] if as_text else [remainder.text]
    if earlier := [name for name in loaded if wire_name(name) not in direct]:
        lines.append(
            f"Loaded earlier; search by name to see the schema again: {', '.join(earlier)}."
        )
    if broken:
        lines.append(f"But these have faulty schemas and do not work: {', '.join(broken)}.")
    return "\n".join([*lines, *found.outages])


def _with_line(result: ToolResult, line: str) -> ToolResult:
    # Any other subclass would stand for the unchanged result, as a framework tool's does.
    extensible = result if isinstance(result, WithTools) else ToolResult(**_fields(result))
    return with_text(extensible, f"{text_of(result)}\n{line}")


def _fields(result: ToolResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ToolResult.model_fields}
