"""The strategies by which tools reach a model.

When a search unlocks a tool, the model needs its definition, but a change to the request's tool
list invalidates the prompt cache. Each strategy is one answer to that:

- `Fixed` never changes the list. Definitions go as text, and calls go through `tool_call`.
- `Growing` appends the tool to the list.
- `Deferred` uses Anthropic's deferred tools, which are not part of the cached prefix.
- `ClientSearch` uses OpenAI's search output, which carries the definitions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from palette.manager import TOOL_SEARCH
from palette.runtime import ToolSchema
from palette.session.calls import tool_call_schema
from palette.session.names import TOOL_CALL
from palette.session.schemas import PROVIDERS, Provider
from palette.session.translator import Listed, Translator

MAX_TOOLS = 128
PLACEHOLDER = "deferred_placeholder"


class DeferredSchema(ToolSchema):
    """A definition that is uploaded, but that the model sees only once a result refers to it."""


class Delivery(NamedTuple):
    """How found tools reach the model. A tool in neither field is already in its list."""

    attached: Listed
    """Sent with the result, in the provider's native form."""
    as_text: Listed
    """Sent as text, to be called through `tool_call`."""


class Listing(ABC):
    """A strategy for listing tools in requests, and for delivering the tools a search finds."""

    providers: tuple[Provider, ...]
    """The providers whose rules for names and schemas apply."""
    is_current = False
    """Whether each request lists today's definition of every loaded tool."""

    def search_has_text(self, attached: bool) -> bool:
        """Tell whether the model gets a search result's text, if it has attachments or not."""
        return True

    @abstractmethod
    def first(self, translator: Translator) -> Listed:
        """Return the list of the first request."""

    def next(self, translator: Translator, order: Iterable[str]) -> Listed | None:
        """Return the next list, given the previous one's `order`, or None to keep the first."""
        return None

    def deliver(self, found: Listed, listed: Listed) -> Delivery:
        """Say how tools reach the model with a search's result."""
        return self.deliver_with_text(found, listed)

    def deliver_with_text(self, found: Listed, listed: Listed) -> Delivery:
        """Say how tools reach the model with any other result, whose text must stay."""
        return Delivery({}, undeclared(found, listed))


@dataclass(frozen=True)
class Fixed(Listing):
    """The list never changes. Found tools come as text."""

    providers: tuple[Provider, ...] = PROVIDERS
    limit: float = MAX_TOOLS

    def first(self, translator: Translator) -> Listed:
        listed = _flat_list(translator, (), self.limit)
        search = translator.search_name
        return listed | {TOOL_CALL: tool_call_schema(search)} if search in listed else listed


@dataclass(frozen=True)
class Growing(Listing):
    """An unlock adds to the end of the list. Once that is full, found tools come as text."""

    providers: tuple[Provider, ...] = PROVIDERS
    is_current = True

    def first(self, translator: Translator) -> Listed:
        return self.next(translator, ())

    def next(self, translator: Translator, order: Iterable[str]) -> Listed:
        return _flat_list(translator, order, MAX_TOOLS)


class Deferred(Listing):
    """Anthropic's strategy: a search returns references, and later requests add deferred tools.

    A definition must never change once a result refers to it, so each one that is sent is kept.
    """

    providers = ("anthropic",)

    def __init__(self) -> None:
        self._listed: Listed = {}
        self._seen: set[str] = set()
        self.referred: list[str] = []
        """The names that the history refers to, if the host passed the history to `declare`."""

    def first(self, translator: Translator) -> Listed:
        listed = translator.declare(translator.requested())
        if (search := translator.search_name) in listed:
            # Adding the first deferred tool changes the cached prefix, so start with a placeholder.
            # It must not be last: hosts put the cache mark on the last tool, and a deferred tool
            # cannot take one.
            listed |= {PLACEHOLDER: unavailable(PLACEHOLDER), TOOL_CALL: tool_call_schema(search)}
        self._listed = listed.copy()
        return listed

    def next(self, translator: Translator, order: Iterable[str]) -> Listed:
        # Only a resumed conversation has names whose definitions are not kept here yet.
        names = [name for name in (*order, *self.referred) if name not in self._listed]
        if names:
            self._defer(translator.declare(translator.tools_sent_as(names).values()))
            self._seen.update(names)
        last = {TOOL_CALL: self._listed[TOOL_CALL]} if TOOL_CALL in self._listed else {}
        return {name: each for name, each in self._listed.items() if name not in last} | last

    def search_has_text(self, attached: bool) -> bool:
        return not attached

    def never_sent(self) -> list[str]:
        """Return the names that the history refers to, but that no search or state has given."""
        return [
            name for name in self.referred if name not in self._listed and name not in self._seen
        ]

    def deliver(self, found: Listed, listed: Listed) -> Delivery:
        # A listed tool that has changed must go as text. The API rejects text beside a reference,
        # so then all the found tools go as text.
        if undeclared(found, listed).keys() & listed.keys():
            return Delivery({}, found)
        self._defer(found)
        deferred = [name for name in found if isinstance(self._listed[name], DeferredSchema)]
        return Delivery({name: found[name] for name in deferred}, {})

    def deliver_with_text(self, found: Listed, listed: Listed) -> Delivery:
        in_full = {n: each for n, each in listed.items() if not isinstance(each, DeferredSchema)}
        return Delivery({}, undeclared(found, in_full))

    def _defer(self, schemas: Listed) -> None:
        for name, schema in schemas.items():
            self._listed.setdefault(name, DeferredSchema(**vars(schema)))


@dataclass(frozen=True)
class ClientSearch(Listing):
    """The strategy for OpenAI's Responses API: a search's output holds the definitions."""

    providers: tuple[Provider, ...] = ("openai",)

    def first(self, translator: Translator) -> Listed:
        listed = translator.declare(translator.requested())
        if TOOL_SEARCH in listed:
            # The output cannot hold text, so a preview (`unlock=False`) would show nothing.
            listed[TOOL_SEARCH] = search = listed[TOOL_SEARCH].model_copy(deep=True)
            search.parameters["properties"].pop("unlock", None)
        return listed

    def search_has_text(self, attached: bool) -> bool:
        return False

    def deliver_with_text(self, found: Listed, listed: Listed) -> Delivery:
        others = {name: schema for name, schema in found.items() if name != TOOL_SEARCH}
        return Delivery(undeclared(others, listed), {})


def unavailable(name: str) -> DeferredSchema:
    """Return a placeholder definition for a name that has no tool."""
    empty = {"type": "object", "properties": {}}
    return DeferredSchema(name=name, description="Not available.", parameters=empty)


def undeclared(schemas: Listed, listed: Listed) -> Listed:
    """Return the `schemas` that are missing from the list, or have changed since being listed."""
    return {
        name: schema
        for name, schema in schemas.items()
        if name not in listed or vars(listed[name]) != vars(schema)
    }


def _flat_list(translator: Translator, order: Iterable[str], limit: float) -> Listed:
    """List the visible tools, keeping the earlier `order`. A full list ends with `tool_call`."""
    requested = translator.requested()
    schemas = translator.declare(requested)
    listed = {name: schemas[name] for name in (*order, *schemas) if name in schemas}
    if len(listed) >= limit:
        exempt = {translator.wire_name(tool.name) for tool in requested if tool.exempt}
        others = [name for name in listed if name not in exempt]
        for name in others[int(limit) - 1 - len(exempt) :]:
            del listed[name]
        listed[TOOL_CALL] = tool_call_schema(translator.search_name)
    return listed
