"""The wording of results for the model."""

from collections.abc import Collection, Sequence

from pydantic import Field

from palette.manager import SearchResult
from palette.runtime import Tool, ToolResult, ToolSchema
from palette.session.names import TOOL_CALL, wire_name


class Reply(ToolResult):
    """A result that gives the model new tools."""

    attached: tuple[ToolSchema, ...] = Field(default=(), exclude=True)
    """The definitions that the format is to deliver in its own way."""


class SearchReply(Reply):
    """The result of a search in a session. What is attached stands in place of the text."""

    tools: tuple[Tool, ...] = Field(default=(), exclude=True)
    """The tools that the search lets the agent call."""
    notes: str = Field(default="", exclude=True)
    """The part of the text that such a format must then get to the model by another way."""


def tool_guide(instructions: str, left_out: Sequence[str]) -> str:
    if left_out:
        instructions += (
            f"\nYour list is full, and leaves out {len(left_out)} loaded tools, such as "
            f"{', '.join(left_out[:10])}. Search for them too."
        )
    return instructions and f"<tool_guide>\n{instructions}\n</tool_guide>"


def search_text(
    found: SearchResult, direct: Collection[str], as_text: Sequence[Tool], broken: Sequence[str]
) -> str:
    """Word a search's result.

    Args:
        found: The result.
        direct: The wire names that the model can call without `tool_call`.
        as_text: The tools whose definitions go into the text.
        broken: The names of the tools that were found, but whose schemas no provider takes.
    """
    shown = {tool.name for tool in as_text}

    def spell(name: str) -> str:
        return wire_name(name) if wire_name(name) in direct else name

    loaded = [name for name in found.already_loaded if name not in shown]
    rest = found.model_copy(
        update={
            "matches": [
                match.model_copy(update={"name": spell(match.name)})
                for match in found.matches
                if match.name not in shown
            ],
            "unmentioned": [],
            "already_loaded": [spell(name) for name in loaded if wire_name(name) in direct],
        }
    )
    lines = found.caveat()
    lines += [schema_lines(as_text), *rest.lines()] if as_text else [rest.text]
    if earlier := [name for name in loaded if wire_name(name) not in direct]:
        lines.append(
            f"Loaded earlier; search by name to see the schema again: {', '.join(earlier)}."
        )
    if broken:
        lines.append(f"But these have faulty schemas and do not work: {', '.join(broken)}.")
    return "\n".join(lines)


def schema_lines(tools: Sequence[Tool]) -> str:
    lines = [tool.declaration().model_dump_json() for tool in tools]
    return "\n".join([f"Call through {TOOL_CALL}:", *lines])


def with_line(result: ToolResult, line: str) -> ToolResult:
    text = f"{result.text}\n{line}"
    return ToolResult(
        value=result.value, text=text, error_code=result.error_code, exception=result.exception
    )


def declined(name: str, reason: object = None) -> ToolResult:
    """Return the result of a call whose approval was refused."""
    text = f"The call to {name!r} was denied: {reason or 'not approved'}"
    return ToolResult.error("denied", text)
