"""Adapters for agent frameworks, each in a module of its own, and the kit to build one on."""

from palette.hosts.native import Framework, NativeResult
from palette.hosts.run import Adapter, Run

__all__ = ["Adapter", "Framework", "NativeResult", "Run"]
