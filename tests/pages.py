"""Reads the examples in the docs."""

import re
from pathlib import Path

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
LINK = re.compile(r"\]\((?!http|\.\.\.)([\w./-]*)#?([\w.-]*)\)")


def unpack(page):
    """Saves the titled blocks, and returns the others of each language."""
    untitled, output = {"python": "", "sh": ""}, ""
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        if title == "output":  # a page may show its output in several parts
            output += text
        if title:
            Path(title).write_text(output if title == "output" else text, "utf-8")
        elif language in untitled:
            untitled[language] += text
    return untitled


def definitions(name):
    exec(unpack(ROOT / "docs" / "guides" / name)["python"], names := {})
    return names
