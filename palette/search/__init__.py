"""Ranks tool text against a query."""

from palette.search.boosting import boosted
from palette.search.choice import engine_for
from palette.search.engine import Allowed, Engine, Index
from palette.search.fields import fields
from palette.search.ranker import Ranker
from palette.search.subset import Subset
from palette.search.text import tokens, words

__all__ = [
    "Allowed",
    "Engine",
    "Index",
    "Ranker",
    "Subset",
    "boosted",
    "engine_for",
    "fields",
    "tokens",
    "words",
]
