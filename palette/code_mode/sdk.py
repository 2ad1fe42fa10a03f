"""Generates the Code Mode stubs: typed Python declarations that show a model how to call tools.

Each tool becomes a method of a `Tools` protocol. A tool whose name cannot be a method name becomes
an overload of `__getitem__` instead. The same tools always give the same text, which keeps prompt
caches valid.
"""

import keyword
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from palette.code_mode.annotations import (
    Annotator,
    Key,
    camel,
    has_properties,
    printable,
    unused_name,
)
from palette.runtime import Tool, resolve_ref

T = TypeVar("T")

_USAGE = '''\
"""Tools for programs given to run_code.

Call with `await tools.name(arg=value)` or `await tools["odd-name"](**{"odd-arg": value})`, and
side by side with `asyncio.gather`. A failed call raises RuntimeError. `help("name")` prints a
tool's stub. You get back what the program prints and its last expression, so return only what you
need. Programs share no state. This is a subset of Python, with the common parts of json, re, math,
datetime and collections. It has no files, network, `yield`, `del`, `async for`, exception classes,
method decorators, methods as values (use a lambda), `next(generator)`, function in `re.sub` or
keywords of `gather`. The stubs below are for reading: do not import or build their types.
"""
from typing import Any, Literal, NotRequired, Protocol, TypedDict, Union, Unpack, overload
'''
_RESERVED = {
    *("Any", "Literal", "NotRequired", "Protocol", "TypedDict", "Union", "Unpack", "Tools"),
    *("overload", "bool", "dict", "float", "int", "list", "str"),
}
_MAX_DESCRIPTION_CHARS = 6000
_MAX_ARGUMENT_TYPE_CHARS = 12_000
_MAX_OUTPUT_TYPE_CHARS = 2000
_MANY_OVERLOADS = 20  # mypy reports it as an error when it cannot compare all pairs


def usage_and_stubs(tools: Iterable[Tool]) -> str:
    return f"{_USAGE}\n{stubs(tools)}\n\ntools: Tools\n"


def stubs(tools: Iterable[Tool]) -> str:
    tools = [*tools]
    taken = _RESERVED | {tool.declared_as or tool.name for tool in tools}
    blocks, methods, subscripts = [], [], []
    for tool in tools:
        stub = _Stub(tool, taken)
        blocks += stub.definitions
        # In a class, a method called `list` would shadow the type `list` in the other methods.
        shown = tool.declared_as or tool.name
        if _is_safe_identifier(shown) and shown not in _RESERVED:
            methods.append(stub.method(shown))
        else:
            name = unused_name(f"{stub.name}Tool", taken)
            taken.add(name)
            blocks.append(f"class {name}(Protocol):\n{stub.method('__call__')}")
            subscripts.append((f"Literal[{shown!r}]", name))
    members = ["class Tools(Protocol):", *methods, *_getitem_overloads(subscripts)]
    return "\n\n".join([*blocks, "\n".join(members)])


def _getitem_overloads(subscripts: list[tuple[str, str]]) -> list[str]:
    """Return the lines that declare `__getitem__`, given (key type, return type) pairs."""
    lines = []
    for name, returns in (*subscripts, ("str", "Any")):
        lines += ["    @overload", f"    def __getitem__(self, name: {name}) -> {returns}: ..."]
    if len(subscripts) > _MANY_OVERLOADS:
        lines[0] += "  # type: ignore[performance-limit, unused-ignore]"
    return lines if subscripts else lines[1:]  # a single signature takes no `@overload`


class _Stub:
    """The stub of one tool: its method, and the `TypedDict`s that the method uses."""

    def __init__(self, tool: Tool, taken: set[str]) -> None:
        name = camel(tool.short_name)
        self.name = name if name[:1].isalpha() else f"Tool{name}"
        self.definitions: list[str] = []
        self._taken = taken
        self._description = tool.description[:_MAX_DESCRIPTION_CHARS].strip()
        self._parameters, self._notes = self._render_within(
            tool.parameters, _MAX_ARGUMENT_TYPE_CHARS, self._signature
        )
        self._returns = self._render_within(
            tool.output_schema or {},
            _MAX_OUTPUT_TYPE_CHARS,
            lambda annotator, schema: annotator.annotate(schema, f"{self.name}Result"),
        )

    def method(self, name: str) -> str:
        text = printable("\n".join([self._description, *self._notes]).strip())
        escaped = text.replace("\\", "\\\\").replace('"""', r"\"\"\"")
        end = "\n" if "\n" in text or text.endswith('"') else ""
        body = textwrap.indent(f'"""{escaped}{end}"""' if text else "...", " " * 8)
        return f"    async def {name}(self{self._parameters}) -> {self._returns}:\n{body}"

    def _render_within(
        self,
        schema: dict[str, Any],
        max_chars: int,
        render: Callable[[Annotator, dict[str, Any]], T],
    ) -> T:
        """Render `schema` at the greatest depth whose definitions fit in `max_chars`."""
        for depth in (5, 3, 2, 1, 0):
            annotator = Annotator(schema, depth, self._taken)
            rendered = render(annotator, schema)
            if sum(map(len, annotator.definitions.values())) <= max_chars:
                break
        self.definitions += annotator.definitions.values()
        self._taken.update(annotator.definitions)
        return rendered

    def _signature(self, annotator: Annotator, schema: dict[str, Any]) -> tuple[str, list[str]]:
        """Return the parameter list that follows `self`, and the docstring lines about it."""
        ref = schema.get("$ref")
        if isinstance(ref, str):
            target = resolve_ref(schema, ref)
            schema = target if isinstance(target, dict) else {}
        if not has_properties(schema):
            takes_none = schema.get("properties") == {} and not schema.get("additionalProperties")
            parameters = "" if takes_none else ", /, **arguments: Any"
            return parameters, []
        keys = annotator.keys(schema, self.name)
        if not all(_is_safe_identifier(key.name) and key.name != "self" for key in keys):
            name = annotator.unique(f"{self.name}Arguments")
            annotator.define(name, keys)
            return f", /, **arguments: Unpack[{name}]", []
        notes = [f"{key.name}: {key.note}" for key in keys if key.note]
        return f", *, {', '.join(map(_parameter, keys))}", notes


def _parameter(key: Key) -> str:
    return f"{key.name}: {key.annotation}{'' if key.required else ' = ...'}"


def _is_safe_identifier(name: str) -> bool:
    legal = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return legal and not name.startswith("__")
