"""Ranks tool text against a query."""

from palette.search.choice import engine_for
from palette.search.engine import Engine, Index
from palette.search.ranker import Ranker

__all__ = ["Engine", "Index", "Ranker", "engine_for"]
