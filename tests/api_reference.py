"""Writes docs/reference/api.md from the docstrings. Run `python -m tests.api_reference`.

It reads the source and imports none of it, as not all extras fit in one environment.
"""

import ast
import re

from tests.helpers import ROOT
from tests.test_public import EXPORTS, INTERNAL

PAGE = ROOT / "docs" / "reference" / "api.md"
RETURNED = {
    "palette.runtime.agents": "Agents",
    "palette.runtime.resolve": "Resolver Resolution",
    "palette.runtime.scope": "Scope",
    "palette.manager.results": "Related",
    "palette.hosts.approvals": "RunApprovals",
    "palette.mcp.client.servers": "Servers",
}
"""Public objects that users get from others, and so need not import."""
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
HEAD = """# API reference

Every public name, from its docstring. `python -m tests.api_reference` writes this page.
"""


def source_of(module):
    path = ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text("utf-8"))


def definition(module, name):
    """The statement that defines `name`, wherever `module` imports it from."""
    tree = source_of(module)
    for node in reversed(tree.body):
        if name in (getattr(node, "name", None), *map(ast.unparse, getattr(node, "targets", ()))):
            return node
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module, name)
    raise LookupError(f"{module} does not define {name}")


def signature(name, function):
    arguments = re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(function.args))
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    start = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    if any(ast.unparse(each).endswith("property") for each in function.decorator_list):
        return f"{name}{returns.replace(' ->', ':')}"
    return f"{start}{name}({arguments}){'' if function.name == '__init__' else returns}"


def prose(node):
    """A Google-style docstring as Markdown."""
    text = re.sub(r"\n {8,}", " ", ast.get_docstring(node) or "")
    text = text.partition("PYTEST_DONT_REWRITE")[0]
    text = re.sub(r"^    (\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^(Args|Attributes|Raises|Returns|Yields):$", r"*\1*\n", text, flags=re.M)
    return re.sub(r"^    ", "", text, flags=re.M)


def fields(node):
    for statement, after in zip(node.body, [*node.body[1:], None], strict=True):
        is_field = isinstance(statement, ast.AnnAssign) and not statement.target.id.startswith("_")
        if is_field or (isinstance(statement, ast.Assign) and statement.targets[0].id.isupper()):
            note = ast.get_docstring(ast.Module([after], [])) if after else None
            yield f"- `{ast.unparse(statement)}` {' '.join((note or '').split())}".rstrip()


def entries():
    """The heading, declaration and text of each module, name and method."""
    for module, names in EXPORTS.items():
        yield f"## {module}", "", prose(source_of(module))
        for name in names.split():
            yield from entries_of(name, definition(module, name))
    yield "## Returned objects", "", "You get these from the names above, and do not import them."
    for module, names in RETURNED.items():
        for name in names.split():
            yield from entries_of(name, definition(module, name), is_built=False)


def entries_of(name, node, is_built=True):
    if isinstance(node, ast.Assign):
        yield (
            f"### {name}",
            ast.unparse(node),
            "A tool's name." if name.isupper() else "A type alias.",
        )
    elif isinstance(node, FUNCTIONS):
        yield f"### {name}", signature(name, node), prose(node)
    else:
        methods = {each.name: each for each in node.body if isinstance(each, FUNCTIONS)}
        has_signature = is_built and "__init__" in methods
        declared = signature(name, methods["__init__"]) if has_signature else ""
        yield f"### {name}", declared, "\n\n".join([prose(node), "\n".join(fields(node))])
        for method, function in methods.items():
            is_override = node.bases and not prose(function)
            is_internal = method in INTERNAL.get(f"palette.{name}", ())
            if not (is_override or is_internal or method.startswith(("_", "model_", "test_"))):
                yield f"#### {name}.{method}", signature(method, function), prose(function)


def render():
    sections = [
        [heading, declared and f"`{declared}`", text.strip()]
        for heading, declared, text in entries()
    ]
    return "\n".join([HEAD, *(f"{part}\n" for parts in sections for part in parts if part)])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
