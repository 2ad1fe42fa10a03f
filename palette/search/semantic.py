"""`SemanticRanker`, which ranks tools by embeddings as well as by words."""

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
    """Return the model that the setting `semantic` or `semantic:<model>` refers to."""
    return setting.partition(":")[2] or DEFAULT_MODEL


class SemanticRanker:
    """A ranker for `PaletteConfig(ranker=...)` that combines embeddings with word matching.

    Args:
        model: A Hugging Face repository, a folder, or a function from texts to vectors.
        cache_dir: Where to store the tools' vectors. By default, `palette` in the user's cache.
        cache_key: Identifies the model on disk, if `model` is a function. Without it, the
            function's vectors are kept only in memory.
        min_similarity: A query that shares no word with any tool finds nothing, unless some tool's
            cosine similarity reaches this value.
        on_progress: Called with the number of texts embedded so far, and the total to embed.

    Raises:
        ValueError: The model cannot be loaded.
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
        """Index tools, as in `Ranker`, for standalone use. A palette keeps its own indexes."""
        self._index.update(added, removed)

    def rank(self, query: str, allowed: Callable[[str], bool]) -> Iterator[str]:
        """Return the names of the matching tools among those given to `update`, best first."""
        return (name for name, _ in self.engine.rank([self._index], query, Allowed(allowed)))
