"""Ranks tools against a query.

`engine` defines the interfaces, and `choice` picks one of three engines from the settings:

- `lexical`, the default, scores words with BM25. `lexical_index` holds its inverted index, and
  `vocabulary` finds prefixes, typos and synonyms.
- `hybrid` adds embeddings to the lexical scores, and `semantic` is its public class. `embedder`
  computes and caches the vectors, by default with the model in `onnx_model` and `model_files`.
- `custom` adapts a user's `Ranker`.

`fields` extracts the searchable text of a tool, and `text` splits text into stemmed words.
"""

from palette.search.choice import engine_for
from palette.search.custom import CustomEngine
from palette.search.engine import Allowed, Engine, Index, Ranker, Subset, boosted
from palette.search.fields import fields
from palette.search.text import tokens, words

__all__ = [
    "Allowed",
    "CustomEngine",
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
