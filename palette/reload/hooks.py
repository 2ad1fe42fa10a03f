"""Finds the functions of a tools file that are guards or wrappers, and so must not become tools."""

import ast
import re

SETUP = "palette_setup"
"""The function by which a tools file attaches its guards, wrappers and the like."""

_ATTACHING_METHODS = ("guard", "around")
_FIELDS_THAT_NO_TOOL_READS = ("name", "arguments", "approved")
"""A tool whose only parameter is the call knows its own name, and has no arguments."""
_ANSWER_OF_GUARD = re.compile(r"\bAsk\b|str \| None|None \| str|Optional\[str\]").search

Function = ast.FunctionDef | ast.AsyncFunctionDef


def attached_hooks(tree: ast.Module) -> set[str]:
    """Return the names that the file passes to `guard` or `around`, or decorates with them."""
    names: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, Function) and any(map(_attaches, statement.decorator_list)):
            names.add(statement.name)
        # A tool's body may call another method of that name, such as NumPy's `around`.
        if isinstance(statement, Function | ast.ClassDef) and statement.name != SETUP:
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and _attaches(node.func):
                given = [*node.args[:1], *(k.value for k in node.keywords if k.arg == "fn")]
                names.update(each.id for each in given if isinstance(each, ast.Name))
    return names


def plain_hooks(tree: ast.Module) -> set[str]:
    """Return the names of the file's functions that have the form of a guard or a wrapper."""
    return {node.name for node in tree.body if isinstance(node, Function) and _is_hook(node)}


def setup_functions(tree: ast.Module) -> set[str]:
    """Return the names of the file's functions that take what `palette_setup` takes."""
    functions = (node for node in tree.body if isinstance(node, Function))
    return {
        function.name
        for function in functions
        if any(_is_a(each, "Attachments", "attach") for each in _parameters(function)[:1])
    }


def _attaches(method: ast.expr) -> bool:
    return isinstance(method, ast.Attribute) and method.attr in _ATTACHING_METHODS


def _is_hook(function: Function) -> bool:
    match _parameters(function):
        case [call] if _is_a(call, "ToolCall", "call"):
            return _answers_like_a_guard(function) or _reads_the_call(function, call.arg)
        case [call, proceed] if _is_a(call, "ToolCall", "call"):
            return proceed.arg == "proceed" or "Proceed" in _text(proceed.annotation)
    return False


def _parameters(function: Function) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def _is_a(parameter: ast.arg, kind: str, usual_name: str) -> bool:
    if parameter.annotation is None:
        return parameter.arg == usual_name
    return _text(parameter.annotation).strip("'").rpartition(".")[2] == kind


def _answers_like_a_guard(function: Function) -> bool:
    called = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(_ANSWER_OF_GUARD(_text(each)) for each in (function.returns, *called))


def _reads_the_call(function: Function, parameter: str) -> bool:
    read = {_text(node) for node in ast.walk(function) if isinstance(node, ast.Attribute)}
    return any(f"{parameter}.{field}" in read for field in _FIELDS_THAT_NO_TOOL_READS)


def _text(node: ast.expr | None) -> str:
    return ast.unparse(node) if node else ""
