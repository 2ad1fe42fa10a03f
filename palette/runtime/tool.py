"""`Tool`, the definition of a tool, and `ToolSchema`, the part of it that the model sees."""

import asyncio
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import to_jsonable_python

from palette.runtime.call import ToolCall
from palette.runtime.encoding import Text, as_json
from palette.runtime.functions import tool_fields
from palette.runtime.schema.dialects import types_only
from palette.runtime.schema.inlining import inlined
from palette.runtime.schema.trimming import trimmed
from palette.runtime.schema.validation import coerced

MAX_NAME_CHARS = 256
MAX_SCHEMA_DEPTH = 100
MAX_SCHEMA_VALUES = 1_000_000

_SERVER_PREFIX = re.compile(r"mcp__(.+?)__(?=.)")


def split_name(name: str) -> tuple[str | None, str]:
    """Split `mcp__<server>__<tool>` into server and tool. Any other name gives `(None, name)`."""
    prefix = _SERVER_PREFIX.match(name)
    return (prefix[1], name[prefix.end() :]) if prefix else (None, name)


def tags_in(meta: object) -> tuple[str, ...]:
    """Return the tags in an MCP tool's `_meta`, where FastMCP puts an OpenAPI operation's tags."""
    match meta:
        case {"fastmcp": {"tags": [*tags]}} | {"_fastmcp": {"tags": [*tags]}}:
            return tuple(tag for tag in tags if isinstance(tag, str))
    return ()


def _bounded_copy(schema: dict[str, Any]) -> Any:
    """Return a JSON copy of `schema`. Raise ValueError if it is too large or too deep."""
    level: list[Any] = [schema]
    size = 0
    for _ in range(MAX_SCHEMA_DEPTH):
        size += sum(map(len, level))
        if size > MAX_SCHEMA_VALUES:
            raise ValueError(f"it holds over {MAX_SCHEMA_VALUES:,} values; share parts with $ref")
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, (dict, list, tuple))
        ]
        if not level:
            return as_json(schema)
    raise ValueError(f"it is nested over {MAX_SCHEMA_DEPTH} levels deep; flatten it with $ref")


JsonObject = Annotated[dict[str, Any], AfterValidator(_bounded_copy)]


class ToolSchema(BaseModel):
    """A tool's definition as sent in a model request. It is a copy, so it is safe to change."""

    name: str
    description: str
    parameters: dict[str, Any]

    def inlined_parameters(self) -> dict[str, Any]:
        """Return `parameters` with each `$ref` inlined, for a host that drops `$defs`."""
        return inlined(self.parameters)


class Tool(BaseModel):
    """A name, a JSON Schema for the arguments, and a handler that takes a `ToolCall`.

    The handler, sync or async, returns anything that serialises to JSON, or a `ToolResult`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, hide_input_in_errors=True
    )

    name: str = Field(max_length=MAX_NAME_CHARS)
    description: Text = ""
    parameters: JsonObject = Field(default_factory=lambda: {"type": "object", "properties": {}})
    handler: Callable[[ToolCall], Any]
    group: Text | None = None
    """The tool's group in the catalog. By default, the server of an `mcp__<server>__` name."""
    group_instructions: Text = ""
    """How to use the group's tools. A session sends it once, with the first of them."""
    output_schema: JsonObject | None = None
    annotations: JsonObject | None = None
    timeout: float | None = Field(default=None, gt=0)
    """The time limit in seconds. A sync handler that exceeds it is abandoned, not stopped."""
    exempt: bool = False
    """If True, restrictions do not apply to the tool, and searches and tool counts leave it out."""
    always_visible: bool = False
    """If True, a palette never hides the tool. Restrictions still apply."""
    declared_as: str | None = None
    """For an exempt global tool: the name that the model sees, and that calls may use too."""
    external: bool = False
    """True for a framework tool, whose arguments the framework validates.

    The runtime then checks only the types of the arguments, and only if a guard applies.
    """
    loop: asyncio.AbstractEventLoop | None = None
    """The event loop that an async handler must run on, whichever thread calls it."""
    instructions: Callable[[Any], str] | None = None
    """Takes an agent that sees the tool, and returns text to add to the agent's system prompt."""

    hints: tuple[Text, ...] = ()
    """Extra phrases by which a search finds the tool. The model never sees them."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], /, **fields: Any) -> Self:
        """Create a tool from a typed function.

        Args:
            function: Its signature gives the schema, and its docstring the descriptions. A
                parameter of type `ToolCall` gets the call.
            **fields: Fields of `Tool`, which override what is read from the function.

        Raises:
            ValueError: A parameter has no JSON Schema, or a field is not valid.
        """
        return cls(**{**tool_fields(function), **fields})

    @property
    def short_name(self) -> str:
        """The name without its `mcp__<server>__` prefix."""
        return split_name(self.name)[1]

    @property
    def is_read_only(self) -> bool:
        """Whether the tool is marked read-only, so that a call is safe to repeat."""
        return (self.annotations or {}).get("readOnlyHint") is True

    @property
    def makes_changes(self) -> bool:
        """Whether the tool is marked as making changes, or is an MCP tool that is not read-only.

        A tool of your own that has no annotations is neither this nor read-only.
        """
        hints = self.annotations or {}
        is_marked = hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True
        is_from_mcp = split_name(self.name)[0] is not None
        # In MCP, `destructiveHint` means nothing on a read-only tool, and some servers set both.
        return not self.is_read_only and (is_marked or is_from_mcp)

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments after coercion, as wrappers, guards and the handler get them."""
        return coerced(self._checked_schema(), arguments)

    def _checked_schema(self) -> dict[str, Any]:
        return types_only(self.parameters) if self.external else self.parameters

    def declaration(self) -> ToolSchema:
        """Return a copy of the name, description and parameters, as a request declares them.

        Unless the tool is `external`, the copy omits `$schema`, unused `$defs` and titles that
        only repeat a name.
        """
        if self.external:
            parameters = to_jsonable_python(self.parameters)
        else:
            parameters = trimmed(self.parameters)
        name = self.declared_as or self.name
        return ToolSchema(name=name, description=self.description, parameters=parameters)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not name or name != name.strip():
            raise ValueError(f"{name!r} is blank or has spaces around it")
        return name

    @field_validator("handler")
    @classmethod
    def _check_handler(cls, handler: Callable[[ToolCall], Any]) -> Callable[[ToolCall], Any]:
        try:
            if inspect.isfunction(handler):
                inspect.signature(handler, follow_wrapped=False).bind(None)
        except TypeError:
            advice = "For a function with parameters of its own, use Tool.from_function"
            raise ValueError(f"it must take one ToolCall. {advice}") from None
        return handler

    @model_validator(mode="after")
    def _group_by_server(self) -> Self:
        if self.group is None:  # bypass `frozen`, as the tool is still being built
            vars(self)["group"] = split_name(self.name)[0]
        return self
