"""The public face of the semantic ranker."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path

from palette.folders import cache_folder
from palette.runtime import Tool
from palette.search.embedder import Embed, Embedder, VectorCache
from palette.search.engine import Allowed
from palette.search.hybrid import HybridEngine

__all__ = ["SemanticRanker"]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


def model_named(setting: str) -> str:
    """The model that `semantic` or `semantic:<model>` means in a config."""
    return setting.partition(":")[2] or DEFAULT_MODEL


class SemanticRanker:
    """A ranker for `PaletteConfig(ranker=...)`. A model that cannot be had raises ValueError.

    Args:
        model: A Hugging Face repository, a folder, or a function from texts to vectors.
        cache_dir: Where tools' vectors are kept; by default `palette` in the user's cache.
        cache_key: Names a function's model. Without it, a function's vectors stay in memory.
        min_similarity: A query that shares no word with any tool finds nothing, unless some tool's
            cosine reaches this.
        on_progress: Called with the numbers of tools embedded and to embed.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Embed = DEFAULT_MODEL,
        *,
        cache_dir: str | PathLike[str] | None = None,
        cache_key: str | None = None,
        min_similarity: float = 0.35,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        prefixes = "", ""
        if not callable(model):
            from palette.search.onnx_model import OnnxModel

            model = OnnxModel(model)
            cache_key = model.fingerprint
            prefixes = model.usage.query_prefix, model.usage.document_prefix
        cache = VectorCache(Path(cache_dir or cache_folder()), cache_key) if cache_key else None
        self.engine = HybridEngine(Embedder(model, cache, on_progress, *prefixes), min_similarity)
        self._index = self.engine.new_index()

    def update(self, added: Sequence[Tool], removed: Sequence[str]) -> None:
        """As in `Ranker`, for use on its own. A palette keeps an index for each scope instead."""
        self._index.update(added, removed)

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterator[str]:
        """As in `Ranker`: the names of the tools given to `update` that fit, best first."""
        return (name for name, _ in self.engine.rank([self._index], query, Allowed(allowed)))
