"""Turns the `ranker` setting into an engine."""

from typing import Any

from palette.search.custom import CustomEngine
from palette.search.engine import Engine, Ranker
from palette.search.lexical import LexicalEngine
from palette.search.semantic import SemanticRanker, model_named


def engine_for(ranker: str | Ranker) -> Engine[Any]:
    """Return the engine for a `ranker` setting. Raise ValueError if its model cannot be loaded."""
    if ranker == "lexical":
        return LexicalEngine()
    if isinstance(ranker, str):
        ranker = SemanticRanker(model_named(ranker))
    if type(ranker) is SemanticRanker:  # a subclass may rank in its own way
        return ranker.engine
    return CustomEngine(ranker)
