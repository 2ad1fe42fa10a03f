"""Our tools in Pydantic AI's form, and its own tools' arguments in ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import isawaitable
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import ValidationError, from_json, to_json, to_jsonable_python

from palette.files import problems
from palette.runtime import ToolCall, ToolSchema


class _Validated(dict[str, Any]):
    """The Python values that the framework's hooks see, with the JSON that guards see."""

    def __init__(self, values: dict[str, Any], sent: Any) -> None:
        super().__init__(values)
        self.values_at_first, self.sent = values, sent


@dataclass
class Validator:
    """Validates the arguments of one of our tools.

    Wrapper toolsets pass it on unchanged, so it also identifies a tool that one has renamed.
    """

    name: str
    owner: object
    own: ToolsetTool[Any] | None
    resolve: Callable[[str, Any], Any]

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        try:
            return self.validate_python(from_json(input), **options)
        except ValueError as error:
            raise ModelRetry(f"The arguments are not valid JSON ({error}).") from None

    def validate_python(self, input: Any, **options: Any) -> Any:
        sent = self.resolve(self.name, input)
        if self.own is None:
            return sent  # the runtime validates
        return _Validated(_validate(self.own, sent, options.get("context")), sent)


def declare(
    schema: ToolSchema, validator: Validator, toolset: AbstractToolset[Any], ctx: RunContext[Any]
) -> ToolsetTool[Any]:
    own = validator.own
    definition = replace(
        own.tool_def if own else ToolDefinition(name=schema.name, strict=False),
        name=schema.name,
        description=schema.description,
        parameters_json_schema=schema.parameters,
        kind="function",  # or the framework would defer a call that no guard has seen
        defer_loading=False,
    )
    return ToolsetTool(
        toolset=toolset,
        tool_def=definition,
        max_retries=own.max_retries if own else ctx.max_retries,
        args_validator=validator,
        args_validator_func=own.args_validator_func if own else None,
    )


def as_schema(name: str, definition: ToolDefinition) -> ToolSchema:
    return ToolSchema(
        name=name,
        description=definition.description or "",
        parameters=definition.parameters_json_schema,
    )


def as_json(arguments: Any) -> Any:
    """The arguments as the model sent them, unless a hook has changed them since."""
    if isinstance(arguments, _Validated) and arguments == arguments.values_at_first:
        return arguments.sent
    return to_jsonable_python(arguments, fallback=str)


async def run_own(
    toolset: AbstractToolset[Any],
    tool: ToolsetTool[Any],
    call: ToolCall,
    ctx: RunContext[Any],
    validated: dict[str, Any],
) -> Any:
    """Run one of the user's own tools, with the checks that the framework would make.

    `validated` holds the arguments of the framework's call, in which `call` may be nested.
    """
    is_same = call.id == ctx.tool_call_id and call.arguments == as_json(validated)
    ctx = replace(ctx, tool_name=call.name, tool_call_approved=call.approved)
    if not is_same:
        validated = _validate(tool, call.arguments, ctx.validation_context)
        check = tool.args_validator_func
        if check and isawaitable(checked := check(ctx, **validated)):
            await checked
    if tool.tool_def.kind == "external":
        raise CallDeferred
    if tool.tool_def.kind == "unapproved" and not call.approved:
        raise ApprovalRequired
    return await toolset.call_tool(call.name, dict(validated), ctx, tool)


def _validate(tool: ToolsetTool[Any], arguments: Any, context: Any) -> Any:
    try:
        return tool.args_validator.validate_json(to_json(arguments), context=context)
    except ValidationError as error:
        schema = to_json(tool.tool_def.parameters_json_schema).decode()
        raise ModelRetry(f"Invalid arguments: {problems(error)}. The schema: {schema}") from error
