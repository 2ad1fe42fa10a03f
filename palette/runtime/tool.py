"""A tool's definition."""

import asyncio
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import to_jsonable_python

from palette.runtime.call import ToolCall
from palette.runtime.functions import describe
from palette.runtime.result import Text, as_json
from palette.runtime.schema.dialects import types_only
from palette.runtime.schema.inlining import inlined
from palette.runtime.schema.trimming import trimmed
from palette.runtime.schema.validation import coerced

MAX_NAME_CHARS = 256
MAX_SCHEMA_DEPTH = 100
MAX_SCHEMA_VALUES = 1_000_000

_SERVER_PREFIX = re.compile(r"mcp__(.+?)__(?=.)")


def split_name(name: str) -> tuple[str | None, str]:
    """The server of an `mcp__<server>__` name, if it is one, and the rest."""
    prefix = _SERVER_PREFIX.match(name)
    return (prefix[1], name[prefix.end() :]) if prefix else (None, name)


def tags_in(meta: object) -> tuple[str, ...]:
    """Return the tags in an MCP tool's `_meta`, where FastMCP puts an OpenAPI operation's tags."""
    match meta:
        case {"fastmcp": {"tags": [*tags]}} | {"_fastmcp": {"tags": [*tags]}}:
            return tuple(tag for tag in tags if isinstance(tag, str))
    return ()


def _bounded_copy(schema: dict[str, Any]) -> Any:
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
    """What a request declares for one tool. It is a copy: change it freely."""

    name: str
    description: str
    parameters: dict[str, Any]

    def inlined_parameters(self) -> dict[str, Any]:
        """Return `parameters` with each `$ref` written out, for a host that drops `$defs`."""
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
    """Where the catalog counts it. By default, the server of an `mcp__<server>__` name."""
    output_schema: JsonObject | None = None
    annotations: JsonObject | None = None
    timeout: float | None = Field(default=None, gt=0)
    """Seconds. A sync handler that passes them is abandoned, not stopped."""
    exempt: bool = False
    """Outside restrictions, search and counts."""
    external: bool = False
    """A framework reads its arguments. The runtime checks only their types, and only for guards."""
    loop: asyncio.AbstractEventLoop | None = None
    """The event loop that an async handler must run on, whichever thread calls it."""
    instructions: Callable[[Any], str] | None = None
    """Gives, for an agent that sees the tool, what its system prompt should say."""

    hints: tuple[Text, ...] = ()
    """Phrases that find the tool. The model never sees them."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], /, **fields: Any) -> Self:
        """Make a tool of a typed function.

        Args:
            function: Its signature gives the schema, and its docstring the descriptions. A
                parameter of type `ToolCall` gets the call.
            **fields: Fields of `Tool`, which override what is read from the function.

        Raises:
            ValueError: A parameter has no JSON Schema, or a field is not valid.
        """
        return cls(**{**describe(function), **fields})

    @property
    def short_name(self) -> str:
        """The name without its `mcp__<server>__` prefix."""
        return split_name(self.name)[1]

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments as wrappers, guards and the handler get them."""
        return coerced(self._checked_schema(), arguments)

    def _checked_schema(self) -> dict[str, Any]:
        return types_only(self.parameters) if self.external else self.parameters

    def declaration(self) -> ToolSchema:
        """Return a copy of the name, description and parameters, as a request declares them.

        It lacks `$schema`, unused `$defs` and titles that repeat a name, unless it is `external`.
        """
        parameters = (to_jsonable_python if self.external else trimmed)(self.parameters)
        return ToolSchema(name=self.name, description=self.description, parameters=parameters)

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
        if self.group is None:  # set past `frozen`: the tool is still being built
            vars(self)["group"] = split_name(self.name)[0]
        return self
