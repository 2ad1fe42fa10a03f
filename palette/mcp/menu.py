"""The tools that the gateway lists to its client."""

import logging
import math

import mcp_types as types
from pydantic import ValidationError

from palette.files import problems
from palette.manager import Palette
from palette.runtime import Agent, Tool, ToolSchema
from palette.session import Fixed, PromptPrefix, Session, wire_name

logger = logging.getLogger("palette")

_LISTING = Fixed(limit=math.inf)

# For `tool_call` and `run_code`, which can do whatever any tool can.
_MAY_DO_ANYTHING = types.ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
)


class Menu:
    """Each tool stays as it was first listed, so that the client's prompt does too."""

    def __init__(self, palette: Palette, agent: Agent) -> None:
        self._palette = palette
        self._agent = agent
        self._entries: dict[str, tuple[ToolSchema, types.Tool]] = {}
        self._fetched = PromptPrefix("", {})

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def update(self) -> bool:
        """List what the agent sees, and tell whether that is a change."""
        with self._palette.runtime.batch():
            schemas = Session(self._palette, self._agent, listing=_LISTING).schemas()
            tools = {wire_name(t.name): t for t in self._palette.runtime.requested(self._agent)}
        before, fresh = self._entries, {}
        for schema in schemas:
            old = before.get(schema.name)
            unchanged = old if old and old[0] == schema else None
            fresh[schema.name] = unchanged or (schema, self._entry(schema, tools.get(schema.name)))
        self._entries = {name: fresh[name] for name in (*before, *fresh) if name in fresh}
        return self._entries != before

    def fetch(self) -> list[types.Tool]:
        """The list, which from now on counts as the one that the client has."""
        self._fetched.listed.clear()
        self._fetched.listed.update({name: schema for name, (schema, _) in self._entries.items()})
        return [entry for _, entry in self._entries.values()]

    def session(self, agent: Agent) -> Session:
        """A session that words its results for the list that the client has by then."""
        return Session(self._palette, agent, listing=_LISTING, prefix=self._fetched)

    def _entry(self, schema: ToolSchema, tool: Tool | None) -> types.Tool:
        # Every client shows the model a description, but not every one a server's instructions.
        guide = tool.instructions(self._agent) if tool and tool.instructions else ""
        return types.Tool(
            name=schema.name,
            description="\n\n".join(filter(None, [schema.description, guide])),
            input_schema=schema.parameters,
            annotations=_annotations(tool) if tool else _MAY_DO_ANYTHING,
        )


def _annotations(tool: Tool) -> types.ToolAnnotations | None:
    if not tool.annotations:
        return _MAY_DO_ANYTHING if tool.exempt else None
    try:
        return types.ToolAnnotations.model_validate(tool.annotations)
    except ValidationError as error:
        logger.warning("Tool %r is listed without annotations: %s.", tool.name, problems(error))
        return None
