"""The definition of `tool_search`, and the parsing of its arguments as models write them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from palette.manager.config import TOOL_SEARCH
from palette.manager.results import SearchResult
from palette.runtime import Agent, Tool, ToolCall, ToolResult, check_arguments

MAX_NAMES = 256

_HAS_WORD = re.compile(r"[^\W_]").search
_SELECT = re.compile(r"\s*select:", re.IGNORECASE).match
_LISTED = re.compile(r"[^\s,]+").findall
_REQUIRED = re.compile(r"(?<!\S)\+([^\W\d](?:[\w.-]*\w)?)").findall

# Models are trained on other products' search tools, and sometimes use those parameter names.
_PARAMETER_ALIASES = {"name": "names", "max_results": "limit"}

_DECLARED = {
    "names": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Tools to load, each as name or group.name.",
    },
    "query": {"type": "string", "description": "What the tool should do."},
    "unlock": {"type": "boolean", "description": "true loads (the default). false only previews."},
}
# Weak models fill in every parameter that they see, and a `limit` of 1 loses the right tool.
_ACCEPTED = {
    "type": "object",
    "properties": _DECLARED | {"limit": {"type": "integer"}},
    "additionalProperties": False,
}


class SearchTool(Tool):
    """Corrects common mistakes in a model's arguments, because an error would cost a turn."""

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        corrected = arguments.copy()
        for alias, parameter in _PARAMETER_ALIASES.items():
            if alias in corrected:
                corrected.setdefault(parameter, corrected.pop(alias))
        names = corrected.get("names")
        is_plain_text = isinstance(names, str) and not names.lstrip().startswith("[")
        if is_plain_text and names != "null":
            corrected["names"] = [name.strip() for name in str(names).split(",") if name.strip()]
        return super().read(corrected)

    def _checked_schema(self) -> dict[str, Any]:
        return _ACCEPTED


def search_tool(
    handler: Callable[[ToolCall], ToolResult], catalog: Callable[[Agent], str], declared_as: str
) -> Tool:
    """Make `tool_search`. Its definition never changes, as the prompt cache depends on it."""
    return SearchTool(
        name=TOOL_SEARCH,
        declared_as=declared_as,
        description=(
            "Load more tools. Give the names of all that you need in one call. When no name fits, "
            "give a query for one capability, in a few keywords (action, object, service)."
        ),
        parameters={"type": "object", "properties": _DECLARED},
        output_schema=SearchResult.model_json_schema(mode="serialization"),
        annotations={
            "title": "Find tools",
            "readOnlyHint": True,
            "destructiveHint": False,
            "openWorldHint": False,
        },
        handler=handler,
        exempt=True,
        instructions=catalog,
    )


class BadRequest(ValueError):
    """The arguments of a search are invalid. The message is written for the model."""


class Request(NamedTuple):
    """The parsed arguments of one search."""

    query: str
    names: Sequence[str]
    unlock: bool
    limit: int | None

    @classmethod
    def of(
        cls, query: str = "", names: Sequence[str] = (), unlock: bool = True, limit: int = 0
    ) -> "Request":
        """Read the arguments of `tool_search`. A `select:a,b` query is a list of names."""
        if listed := selected(query):
            query, names = "", [*listed, *names]
        names = [name for name in names if name.strip()]
        if names and not _HAS_WORD(query):  # a strict host makes the model fill in both
            query = ""
        return cls(query.strip(), names, unlock, int(limit) if limit > 0 else None)

    def check(self, max_query_chars: int) -> None:
        """Raise `BadRequest` if the request is empty or too long."""
        if len(self.query) > max_query_chars:
            raise BadRequest(f"The query is over {max_query_chars} characters. Use a few keywords.")
        if not (_HAS_WORD(self.query) or self.names):
            raise BadRequest("Give `query`, a few words on what the tool does, or `names`.")
        if len(self.names) > MAX_NAMES:
            raise BadRequest(f"`names` has over {MAX_NAMES} entries. Ask for those you need now.")

    def required(self) -> list[str]:
        """Return the words that have a plus in front, as in `+slack send`."""
        return _REQUIRED(self.query.casefold()) if "+" in self.query else []


def request_in(search: Tool, arguments: Mapping[str, Any]) -> Request | None:
    """Return the request in a call of `tool_search`, or None if the call would be refused."""
    corrected = search.read({**arguments})
    is_valid = check_arguments(search.name, _ACCEPTED, corrected) is None
    return Request.of(**corrected) if is_valid else None


def selected(query: str) -> list[str]:
    """Return the names in a query of the form `select:a,b`."""
    start = _SELECT(query)
    return _LISTED(query, start.end()) if start else []
