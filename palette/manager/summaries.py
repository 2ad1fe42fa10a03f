"""One-line summaries of tools, for the matches that a search lists but does not load.

Many servers start every description with the same boilerplate, so the first sentence often says
nothing. Descriptions are therefore split into pieces, and a summary starts at the first piece that
is neither a heading nor shared by several tools of the group.
"""

import re
from collections import Counter
from collections.abc import Iterable

from palette.manager.results import Related
from palette.runtime import Tool

_LINE_CHARS = 60
_READ_CHARS = 1000
_MIN_BOILERPLATE_USES = 3

# A piece ends with a line, a sentence, or a label such as `Purpose:`, `Notion |` or `[beta]`.
_PIECES = re.compile(r"\S.*?(?:[.!?:|\]](?=\s)|。| - |$)", re.MULTILINE).finditer
_SENTENCE = re.compile(r".*?(?:[.!?](?=\s+[^a-z\s])|。|\n\s*(?![a-z\s])|\Z)", re.DOTALL).match
_HAS_LETTERS = re.compile(r"[^\W\d_]{2}").search


class Summaries:
    """The summaries of one group's tools. Counts how many tools use each piece of text."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._uses: Counter[str] = Counter()
        self._lines: dict[str, Related] = {}
        for tool in tools:
            self.add(tool)

    def add(self, tool: Tool) -> None:
        self._lines.clear()
        self._uses.update(_pieces(tool))

    def remove(self, tool: Tool) -> None:
        self._lines.clear()
        for piece in _pieces(tool):
            self._uses[piece] -= 1
            if not self._uses[piece]:
                del self._uses[piece]

    def related(self, tool: Tool) -> Related:
        if tool.name not in self._lines:
            self._lines[tool.name] = Related(name=tool.name, description=self._line(tool))
        return self._lines[tool.name]

    def _line(self, tool: Tool) -> str:
        """Return the start of the first sentence that is not boilerplate."""
        text = tool.description[:_READ_CHARS]
        starts = (piece.start() for piece in _PIECES(text) if self._is_distinctive(piece[0]))
        sentence = _SENTENCE(text[next(starts, 0) :].lstrip("-*#• \n"))
        line = " ".join(sentence[0].split() if sentence else ()).removesuffix(".")
        line = line.removeprefix("This tool ")
        if len(line) <= _LINE_CHARS:
            return line
        space = line.rfind(" ", _LINE_CHARS * 2 // 3, _LINE_CHARS)
        return f"{line[: space if space > 0 else _LINE_CHARS]}…"

    def _is_distinctive(self, piece: str) -> bool:
        is_heading = piece.startswith("#") or (piece.endswith(":") and len(piece.split()) < 3)
        return (
            bool(_HAS_LETTERS(piece))
            and not is_heading
            and self._uses[piece] < _MIN_BOILERPLATE_USES
        )


def _pieces(tool: Tool) -> set[str]:
    return {piece[0] for piece in _PIECES(tool.description[:_READ_CHARS])}
