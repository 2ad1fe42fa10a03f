"""Builds the fields of a `Tool` from a typed Python function.

The signature becomes a Pydantic model, which provides the JSON Schema and converts a call's JSON
to Python values. The docstring provides the descriptions. A function with a parameter that a
framework would inject, such as the current user, is refused: the model must not supply that value.
"""

import functools
import inspect
import re
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from palette.runtime.call import ToolCall
from palette.runtime.result import ToolResult
from palette.runtime.schema.union_cost import has_plain_union, is_too_costly
from palette.runtime.schema.validation import invalid_arguments

_TOO_COSTLY = "they are nested too deep for a union of models. Send a flatter or smaller value"

# Injected parameters are recognised by module and class name, so no framework has to be imported.
_is_framework_module = re.compile(
    r"(langchain\w*|langgraph|pydantic_ai|agents|google\.adk|strands|(fast)?mcp|uncalled_for)\b"
).match
_is_injected_class = re.compile(
    "Context|Inject|Depend|Runtime|RunnableConfig|Callback|^Agent$"
).search
_INJECTED_NAMES = ("tool_context", "run_manager")

# The docstring parser drops these sections when they follow `Args:`.
_find_cautions = re.compile(r"^(?:Notes?|Warnings?|Caution|Important):.*(?:\n +.+)*", re.M).findall


class _WithoutTitles(GenerateJsonSchema):
    """Omits titles, which only repeat a parameter's name and cost tokens in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def tool_fields(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the name, description, schemas and handler of a tool that calls `function`."""
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    annotated = _typed_function(inner)
    docstring = inspect.getdoc(inner) or inspect.cleandoc(annotated.__doc__ or "")
    doc = docstring_parser.parse(docstring)
    try:
        hints = get_type_hints(annotated, include_extras=True)
        arguments = _Arguments(_unbound_signature(function), hints)
        parameters = arguments.model.model_json_schema(schema_generator=_WithoutTitles)
    except (NameError, TypeError, PydanticUserError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"Cannot make a tool of {name}(): {reason}") from error
    del parameters["title"]
    for param in doc.params:
        if param.description and param.arg_name in parameters["properties"]:
            parameters["properties"][param.arg_name].setdefault("description", param.description)

    has_union = has_plain_union(parameters)

    def run(call: ToolCall) -> Any:
        if has_union and is_too_costly(parameters, call.arguments):
            return invalid_arguments(call.name, [((), _TOO_COSTLY)])
        try:
            positional, named = arguments.bind(call)
        except ValidationError as error:
            return invalid_arguments(call.name, [(e["loc"], e["msg"]) for e in error.errors()])
        return function(*positional, **named)

    async def run_async(call: ToolCall) -> Any:
        outcome = run(call)
        return await outcome if inspect.isawaitable(outcome) else outcome

    summary = (doc.description or "").strip()
    cautions = [text for text in _find_cautions(docstring) if text not in summary]
    return {
        "name": name,
        "description": "\n\n".join([summary, *cautions]),
        "parameters": parameters,
        "output_schema": _output_schema(hints.get("return", Any)),
        "handler": run_async if inspect.iscoroutinefunction(function) else run,
    }


def public_methods(source: object) -> list[str]:
    """Return the public method names defined in the object's own package. No property is run."""
    if isinstance(source, type):
        raise TypeError(f"Expected an object, not its class: write {source.__name__}().")
    classes = [each for each in type(source).__mro__ if _package(each) == _package(type(source))]
    names = dict.fromkeys(name for each in classes for name in vars(each) if name[0] != "_")
    members = {name: inspect.getattr_static(source, name) for name in names}
    kinds = (FunctionType, staticmethod, classmethod)
    methods = [n for n, m in members.items() if isinstance(m, kinds) or hasattr(m, "__wrapped__")]
    if not methods:
        raise ValueError(f"{type(source).__name__} has no public method.")
    return methods


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_injected(param: inspect.Parameter, hint: Any) -> bool:
    """Return whether a web or agent framework would inject this parameter.

    The evidence is the parameter's name, its default, its type and any `Annotated` metadata.
    """
    is_dunder = param.name.startswith("__") and param.name.endswith("__")  # such as `__user__`
    if is_dunder or (hint is None and param.name in _INJECTED_NAMES):
        return True
    parts = [param.default, hint]
    for part in parts:  # a work list: type arguments are appended below
        kind = get_origin(part) or part
        for each in (kind if isinstance(kind, type) else type(kind)).__mro__:
            if _is_framework_module(each.__module__) and _is_injected_class(each.__name__):
                return True
            is_marker = each.__name__ in ("Depends", "Security")  # FastAPI's, and its imitators'
            if is_marker and not isinstance(kind, type):  # a class of that name is the user's type
                return True
        parts += get_args(part)
    return False


def _typed_function(function: Any) -> Any:
    """Return the function whose annotations belong to the signature of a callable."""
    if inspect.isroutine(function):
        return function
    return function if isinstance(function, type) else type(function).__call__


def _field(name: str, hint: Any) -> Any:
    """Return the annotation of the model field for the parameter `name`.

    A string or a `Doc` in `Annotated` becomes the description, unless a `Field` there has one.
    """
    is_annotated = get_origin(hint) is Annotated
    choices = get_args(hint) if get_origin(hint) is Union else [hint]  # as in `... | None`
    marks = [mark for each in choices for mark in getattr(each, "__metadata__", ())]
    texts = [getattr(mark, "documentation", mark) for mark in marks]
    described = [Field(description=text) for text in texts if isinstance(text, str)]
    base, metadata = (hint.__origin__, marks) if is_annotated else (hint, [])
    return Annotated[base, *described, *metadata, Field(alias=name)]


def _unbound_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature without what a `partial` binds, which the model must not see or set."""
    signature = inspect.signature(function)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return signature.replace(
        parameters=[p for n, p in signature.parameters.items() if n not in bound]
    )


class _Arguments:
    """Turns a call's JSON into a function's Python values. A `ToolCall` parameter gets the call."""

    def __init__(self, signature: inspect.Signature, hints: dict[str, Any]) -> None:
        self._signature = signature
        self._takes_call = [
            n for n in signature.parameters if hints.get(n) in (ToolCall, ToolCall | None)
        ]
        # Fields get neutral names, as a parameter may be called `json`, `copy` or `_private`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, param in signature.parameters.items():
            if param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
                raise TypeError(f"{param} has no schema. Give each parameter a name.")
            if _is_injected(param, hints.get(name)):
                advice = "Bind it with functools.partial, or read it from the ToolCall."
                raise TypeError(f"{name} is a dependency, which no model should supply. {advice}")
            if name not in self._takes_call:
                field = f"field_{len(fields)}"
                self._names[field] = name
                default = ... if param.default is param.empty else param.default
                fields[field] = (_field(name, hints.get(name, Any)), default)
        self.model: type[BaseModel] = create_model(
            "Arguments",
            __config__={"extra": "forbid"},
            **fields,
        )

    def bind(self, call: ToolCall) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and keyword arguments for the function.

        Keywords are used wherever possible, because a decorator may look arguments up by name.
        """
        values = self.model.model_validate_json(to_json(call.arguments))
        named = {self._names[field]: value for field, value in values}
        named |= dict.fromkeys(self._takes_call, call)
        parameters = self._signature.parameters.values()
        return [named.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY], named


def _output_schema(returns: Any) -> dict[str, Any] | None:
    if returns in (Any, ToolResult):
        return None
    try:
        return TypeAdapter(returns).json_schema(
            mode="serialization", schema_generator=_WithoutTitles
        )
    except PydanticUserError:
        return None  # the output schema is only a hint, so the tool works without one
