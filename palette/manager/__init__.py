"""The palette: its config, each agent's unlocks, `tool_search` and the catalog text."""

from palette.manager.config import TOOL_SEARCH, PaletteConfig
from palette.manager.palette import Palette
from palette.manager.request import selected
from palette.manager.results import Explanation, Match, SearchOutcome, SearchResult
from palette.manager.selection import declared_size

__all__ = [
    "TOOL_SEARCH",
    "Explanation",
    "Match",
    "Palette",
    "PaletteConfig",
    "SearchOutcome",
    "SearchResult",
    "declared_size",
    "selected",
]
