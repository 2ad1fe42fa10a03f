"""The tools that the gateway lists to its clients."""

import hashlib
import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mcp_types as types
from pydantic import ValidationError

from palette.files import problems
from palette.manager import TOOL_SEARCH, Briefing, Palette
from palette.runtime import Access, Agent, Restriction, Tool, ToolSchema, modernized
from palette.session import (
    INVITATION,
    TOOL_CALL,
    Adaptation,
    Fixed,
    Listed,
    Session,
    Translator,
    session_with,
    wire_name,
)

logger = logging.getLogger("palette")

TOOL_READ = "tool_read"

_LISTING = Fixed(limit=math.inf)
_MAX_NAME_CHARS = 64 - len("mcp__palette__")  # clients add this prefix, and providers allow 64
MAX_CATALOG_BYTES = 1500
"""Claude Code cuts descriptions at 2,000 characters, and `tool_search`'s holds the catalog."""
_MAX_LATE_SERVERS_CHARS = 200
# Otherwise Claude Code hides the gateway's tools behind its own tool search.
_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}
# These clients pass a schema on to a provider that rejects `allOf`, `anyOf` or `oneOf` at its root.
_NEEDS_PLAIN_ROOTS = re.compile(
    "claude|codex|gemini|opencode|cursor|visual studio|deepseek|dsh", re.I
).search

# For `tool_call` and `run_code`, which can do whatever any tool can.
_MAY_DO_ANYTHING = types.ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
)
_ONLY_READS = types.ToolAnnotations(
    read_only_hint=True, destructive_hint=False, open_world_hint=True
)


@dataclass(frozen=True)
class _Fetched(Fixed):
    """The list as the client last fetched it, whatever a call's agent can see by now."""

    listed: Listed = field(default_factory=dict)

    def first(self, translator: Translator) -> Listed:
        return self.listed  # not a copy, as a client may fetch it again during a search


@dataclass(frozen=True)
class _Without(Restriction):
    """A restriction that forbids tools by their exact names."""

    names: frozenset[str]

    def access(self, name: str) -> Access:
        return Access.EXCLUDED if name in self.names else Access.DECLARED

    def cache_key(self) -> frozenset[str]:
        return self.names


class _Item(NamedTuple):
    schema: ToolSchema
    entry: types.Tool
    tool: Tool | None


class ToolList:
    """The listed tools. Each keeps its position and form, to preserve the client's prompt cache."""

    def __init__(self, palette: Palette, agent: Agent) -> None:
        self._palette, self._agent = palette, agent
        self._items: dict[str, _Item] = {}
        self._fetched = _Fetched()
        self.late_servers: list[str] = []
        """Servers whose tools are not known yet. The catalog names them anyway."""
        self.meta_of: Callable[[Tool], dict[str, Any]] = lambda tool: {}
        """Returns a tool's `_meta`. It is set once the servers have been started."""
        unusable = {tool.name for tool in palette.runtime.tools() if not _is_usable(tool)}
        # Not `deny=`, which would also match a server's tool of the same short name.
        self._unusable = _Without(frozenset(unusable))
        self.deny_unusable(agent)

    @property
    def is_empty(self) -> bool:
        return not self._items

    def deny_unusable(self, agent: Agent) -> None:
        """Forbid an agent to use the host's tools whose schemas no call could satisfy."""
        if self._unusable.names:
            self._palette.runtime.restrict(agent, self._unusable)

    def update(self) -> bool:
        """Rebuild the list from the tools that the agent sees. Return whether it has changed."""
        with self._palette.runtime.batch():
            schemas = session_with(_LISTING, self._palette, self._agent).schemas()
            tools = {_sent_name(t): t for t in self._palette.runtime.requested(self._agent)}
        before, fresh = self._items, {}
        for schema in schemas:
            if (old := before.get(schema.name)) and old.schema == schema:
                fresh[schema.name] = old
            elif schema.name != TOOL_READ:  # a tool of that name is reached through `tool_call`
                tool = tools.get(schema.name)
                fresh[schema.name] = _Item(schema, self._entry(schema, tool), tool)
        if call := fresh.get(TOOL_CALL):
            search = self._palette.config.search_name
            description = f"As {TOOL_CALL}, for the tools that {search} shows as read-only."
            update = {"name": TOOL_READ, "description": description, "annotations": _ONLY_READS}
            fresh[TOOL_READ] = call._replace(entry=call.entry.model_copy(update=update))
        self._items = {name: fresh[name] for name in (*before, *fresh) if name in fresh}
        return self._items != before

    def fetch(self, client: str = "") -> list[types.Tool]:
        """Return the list, and remember it as the one that the client has."""
        self._fetched.listed.clear()
        self._fetched.listed.update({name: item.schema for name, item in self._items.items()})
        if _NEEDS_PLAIN_ROOTS(client):
            return [item.entry for item in self._items.values()]
        return [*map(_with_original_root, self._items.values())]

    def session(self, agent: Agent) -> Session:
        """Return a session whose results refer to the list that the client last fetched."""
        return session_with(self._fetched, self._palette, agent)

    def has(self, tool: Tool) -> bool:
        return _sent_name(tool) in self._items

    def client_has(self, tool: Tool) -> bool:
        return _sent_name(tool) in self._fetched.listed

    def listed_name(self, tool: Tool) -> str:
        return _shortened(_sent_name(tool))

    def short_name(self, tool: Tool) -> str | None:
        """Return the tool's name in the client's list if it had to be shortened, or else None."""
        is_cut = len(_sent_name(tool)) > _MAX_NAME_CHARS
        return self.listed_name(tool) if is_cut and self.client_has(tool) else None

    def full_name(self, listed: str) -> str:
        return next((n for n, item in self._items.items() if item.entry.name == listed), listed)

    def _has_names(self) -> bool:
        return Briefing(self._palette, self._agent).contents().has_names

    def _entry(self, schema: ToolSchema, tool: Tool | None) -> types.Tool:
        # All clients show the model a tool's description, but not all show a server's instructions.
        guide = tool.instructions(self._agent) if tool and tool.instructions else ""
        if guide and tool and tool.name == TOOL_SEARCH and self._has_names():
            guide += f"\n{INVITATION}"
        description = "\n\n".join(filter(None, [schema.description, guide]))
        if tool and tool.name == TOOL_SEARCH and self.late_servers:
            late = f"\nAlso: {', '.join(self.late_servers)}"[:_MAX_LATE_SERVERS_CHARS]
            description += late
        return types.Tool(
            name=_shortened(schema.name),
            description=description,
            input_schema=schema.parameters,
            annotations=_annotations(tool) if tool else _MAY_DO_ANYTHING,
            _meta=(self.meta_of(tool) if tool else {}) | _ALWAYS_LOAD,
        )


def _sent_name(tool: Tool) -> str:
    return wire_name(tool.declared_as or tool.name)


def _is_usable(tool: Tool) -> bool:
    if not (adapted := Adaptation(tool)).usable:
        logger.warning("Tool %r is left out: %s.", tool.name, adapted.problems[-1].reason)
    return adapted.usable


def _shortened(name: str) -> str:
    if len(name) <= _MAX_NAME_CHARS:
        return name
    return f"{name[:14]}_{name[-26:]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _with_original_root(item: _Item) -> types.Tool:
    """Return the entry with the root `allOf`, `anyOf` or `oneOf` of the tool's schema restored."""
    if item.tool and item.tool.parameters.keys() & {"allOf", "anyOf", "oneOf"}:
        return item.entry.model_copy(
            update={"input_schema": {**modernized(item.tool.parameters), "type": "object"}}
        )
    return item.entry


def _annotations(tool: Tool) -> types.ToolAnnotations | None:
    if not tool.annotations:
        return _MAY_DO_ANYTHING if tool.exempt else None
    try:
        return types.ToolAnnotations.model_validate(tool.annotations)
    except ValidationError as error:
        logger.warning("Tool %r is listed without annotations: %s.", tool.name, problems(error))
        return None
