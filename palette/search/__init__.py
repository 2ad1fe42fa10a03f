"""Ranks tool text against a query."""

from palette.search.choice import engine_for
from palette.search.engine import Allowed, Engine, Index
from palette.search.ranker import Ranker
from palette.search.subset import Subset

__all__ = ["Allowed", "Engine", "Index", "Ranker", "Subset", "engine_for"]
