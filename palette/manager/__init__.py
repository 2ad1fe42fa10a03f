"""The palette: its config, each agent's unlocks, `tool_search` and the catalog text.

A tool is *deferred* if the config leaves it out of the baseline. For each agent, a deferred tool is
*hidden* until it is *unlocked*. A tool that one of the host's restrictions excludes is *forbidden*,
and no search reveals it.

`palette` is the public class that joins the other modules:

- Settings: `config` defines them, and `config_file` finds them in a file.
- Unlocks: `hierarchy` gives every agent an `allow_list`, the restriction that hides its tools.
  `view` answers questions about the tools of one agent.
- Indexes: `tool_index` keeps a `scope_index` for each scope. That holds an `inventory` of the
  scope's groups, one-line `summaries` of its tools, and a `search_index` for the ranker.
- `search` has the steps of one search.
- Output: `results` defines what a search returns, and `catalog` writes the system prompt's text.
  `briefing` tells a session what a model needs to hear of its tools. `events` reports what the
  agents do, with `prefixes` for their requests.
"""

from palette.manager.briefing import Briefing
from palette.manager.catalog import Contents, Line
from palette.manager.config import TOOL_SEARCH, PaletteConfig
from palette.manager.events import VERSION as EVENTS_VERSION
from palette.manager.events import Events
from palette.manager.palette import Booster, Palette
from palette.manager.results import Explanation, Match, SearchOutcome, SearchResult
from palette.manager.search.request import selected
from palette.manager.search.selection import declared_size

__all__ = [
    "EVENTS_VERSION",
    "TOOL_SEARCH",
    "Booster",
    "Briefing",
    "Contents",
    "Events",
    "Explanation",
    "Line",
    "Match",
    "Palette",
    "PaletteConfig",
    "SearchOutcome",
    "SearchResult",
    "declared_size",
    "selected",
]
