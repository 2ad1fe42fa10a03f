"""Adapters for agent frameworks, each in a module of its own, and the kit to build one on."""

from palette.hosts.native import Framework, NativeResult
from palette.hosts.run import Adapter, Parent, Run, Setup

__all__ = ["Adapter", "Framework", "NativeResult", "Parent", "Run", "Setup"]
