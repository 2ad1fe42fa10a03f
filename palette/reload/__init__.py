"""Hot reload: applies settings, Python tool modules and an MCP config whenever they are saved.

`watcher` reads the files, on the thread of `polling`. `modules` runs a *tools file*, a Python file
that defines tools, and collects them, without the guards that `hooks` finds. `neighbours` gives it
the modules beside it, and `helpers` tracks those. `staging` holds what has been read, and applies
the tools, their `attachments` and the settings in one batch. `servers` runs an MCP config.
"""

from palette.reload.attachments import Attachments
from palette.reload.modules import load_tools
from palette.reload.staging import Reload
from palette.reload.watcher import Watcher

__all__ = ["Attachments", "Reload", "Watcher", "load_tools"]
