"""Ranks tool text against a query."""

from palette.search.choice import engine_for
from palette.search.engine import Allowed, Engine, Index, Ranker, Subset, boosted
from palette.search.fields import fields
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
