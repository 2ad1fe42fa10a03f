"""A trace of what a host's agents did, in a file that `palette trace` draws.

`plugin` writes the palette's events, whose `format` is versioned. `reading` rebuilds the agent tree
from them.
"""

from palette.trace.plugin import Trace

__all__ = ["Trace"]
