"""Hot reload: applies a config file and Python tool modules whenever they are saved."""

from palette.reload.modules import load_tools
from palette.reload.staging import Reload
from palette.reload.watcher import Watcher

__all__ = ["Reload", "Watcher", "load_tools"]
