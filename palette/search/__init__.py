"""Ranks tool text against a query."""

from palette.search.lexical import LexicalRanker
from palette.search.ranker import Ranker

__all__ = ["LexicalRanker", "Ranker"]
