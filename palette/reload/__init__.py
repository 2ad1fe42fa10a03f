"""Hot reload: applies a config file and Python tool modules whenever they are saved.

`watcher` polls the files. `modules` runs a *tools file*, a Python file that defines tools, and
collects them. `helpers` tracks the user's modules that tools files import. `staging` holds what has
been read, and applies the tools and the settings together or not at all.
"""

from palette.reload.modules import load_tools
from palette.reload.staging import Reload
from palette.reload.watcher import Watcher

__all__ = ["Reload", "Watcher", "load_tools"]
