"""Our adapters use only what a user's own can, and few of a framework's private names."""

import ast
import re

import pytest

import palette
from palette import hosts
from palette.extras import require_names
from tests.helpers import ROOT

PUBLIC = {"palette": palette.__all__, "palette.hosts": hosts.__all__}
UTILITIES = """CallingThread ClaudeFiles StandIn declined json_view needs parts require_names
    run_blocking text_or_blocks wire_name"""
"""These give no access to a runtime or a session, so a user's adapter can do the same itself."""
HOSTS = ROOT / "palette" / "hosts"
ADAPTERS = [*sorted(HOSTS.glob("*/*.py")), HOSTS / "strands.py"]


def nodes_of(file):
    return ast.walk(ast.parse(file.read_text("utf-8")))


@pytest.mark.parametrize("file", ADAPTERS, ids=lambda file: str(file.relative_to(HOSTS)))
def test_it_imports_only_public_names_and_its_own_modules(file):
    own = f"palette.hosts.{file.relative_to(HOSTS).parts[0]}"
    for node in nodes_of(file):
        if isinstance(node, ast.Import):
            assert not any(each.name.startswith("palette") for each in node.names)
        elif isinstance(node, ast.ImportFrom) and re.match(r"palette\b", node.module):
            names = {each.name for each in node.names} - set(UTILITIES.split())
            assert node.module.startswith(own) or names <= set(PUBLIC.get(node.module, ()))


def test_the_docs_list_each_private_name_of_a_framework():
    def is_private(name):
        return name.startswith("_") and not name.startswith("__")

    used = set()
    for file in ADAPTERS:
        for node in nodes_of(file):
            if isinstance(node, ast.ImportFrom):
                used.update(node.module.split("."), (each.name for each in node.names))
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
                "self",
                "cls",
                "run_copy",
            ):
                used.add(node.attr)
    page = (ROOT / "docs" / "guides" / "frameworks.md").read_text("utf-8")
    assert [name for name in filter(is_private, used) if name not in page] == []


@pytest.mark.parametrize("name", ["palette:Palette._gone", "palette.gone:Palette"])
def test_a_release_that_lacks_a_private_name_is_refused_with_the_fix(name):
    require_names("pydantic", "palette:Palette.load", "palette:Session._start")
    with pytest.raises(ImportError, match=f"lacks {name}. Upgrade tool-palette"):
        require_names("pydantic", name)
