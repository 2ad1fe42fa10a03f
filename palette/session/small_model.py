"""What `small_model=True` changes, for a model that is too weak to drive a search by itself.

Such a model fills in every parameter, invents names, copies numbers from results and has a small
context. So each message of the user is searched before the model sees it, there is no catalog, and
the search takes only a query.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from palette.manager import TOOL_SEARCH, Palette, SearchResult
from palette.runtime import Agent, ToolSchema
from palette.session.listing import Growing
from palette.session.translator import Listed, Translator

_TOOLS_FOR_A_MESSAGE = 3

_INSTRUCTIONS = (
    "If no function does exactly what the user asks, call {search} to get the right one."
)
_DESCRIPTION = "Finds the function for any request. Call it if no other function fits exactly."
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What the function should do."}},
    "required": ["query"],
}


@dataclass(frozen=True)
class ForSmallModel(Growing):
    """A growing list, whose search takes only a query."""

    def next(self, translator: Translator, order: Iterable[str]) -> Listed:
        listed, name = super().next(translator, order), translator.search_name
        if name in listed:
            listed[name] = ToolSchema(name=name, description=_DESCRIPTION, parameters=_PARAMETERS)
        return listed


def instructions(search_name: str) -> str:
    return _INSTRUCTIONS.format(search=search_name)


def search_ahead(palette: Palette, agent: Agent, message: str) -> None:
    """Load the tools that a message asks for. Of a long one, only both ends are searched."""
    size = palette.config.max_query_chars
    queries = dict.fromkeys([message[:size], message[-size:]])
    # As a replay, this sends no signal, so that no journal stores the user's own words.
    searches = [(TOOL_SEARCH, {"query": each, "limit": _TOOLS_FOR_A_MESSAGE}) for each in queries]
    palette.recover(agent, searches)


def search_text(found: SearchResult, loaded: list[str]) -> str:
    """Return the text of a search result, given the names of the tools that it has loaded."""
    if loaded:
        text = f"Now call the function that fits the user's request: {', '.join(loaded)}."
    elif found.related:
        text = f"Search for one of these: {', '.join(each.name for each in found.related[:8])}."
    else:
        text = "No function was found. Search with other words, or tell the user."
    return "\n".join([text, *found.outages])


def not_loaded(name: str, search_name: str) -> str:
    return f"Call {search_name} with {json.dumps({'query': name})} first."
