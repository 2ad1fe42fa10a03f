"""One tool as the index sees it: a weight for each stem, by BM25F."""

from typing import NamedTuple

from palette.runtime import Tool
from palette.search.fields import fields
from palette.search.stop_words import PARTICLES
from palette.search.text import Word, words

_SATURATION = 1.2


class _Field(NamedTuple):
    weight: float
    usual_words: int
    """Fixed, not the catalogue's mean, so that a new tool changes no other tool's weights."""
    length_penalty: float


_NAME = _Field(3.0, 4, 0.5)
_DESCRIPTION = _Field(1.0, 16, 0.4)
_PARAMETERS = _Field(0.6, 30, 0.6)
_HINTS = _Field(1.5, 10, 0.3)


class Document(NamedTuple):
    name: str
    words: tuple[Word, ...]
    """Each distinct word once."""
    phrases: tuple[str, ...]
    """The stems of the name, the description and the parameters, each as a `phrase`."""

    def closeness(self, query: str, stems: set[str]) -> int:
        """3 if the name holds every stem of the phrase, 2 or 1 if a later field holds it whole."""
        name, description, parameters = self.phrases
        if stems.issubset(name.split()):
            return 3
        return 2 if query in description else 1 if query in parameters else 0


def phrase(text: list[Word]) -> str:
    return f" {' '.join([word.stem for word in text if not word.alternative])} "


def analyse(tool: Tool) -> tuple[Document, dict[str, float]]:
    texts = [words(text) for text in fields(tool)]
    counts: dict[str, float] = {}
    for text, field in zip(texts, (_NAME, _DESCRIPTION, _PARAMETERS, _HINTS), strict=True):
        length = 1 + field.length_penalty * (len(text) / field.usual_words - 1)
        each = field.weight / length
        # A word counts once in hints, so that no repeating lifts it above a word of a name.
        for word in {word.stem: word for word in text}.values() if field is _HINTS else text:
            if field is _NAME or word.stem not in PARTICLES:
                counts[word.stem] = counts.get(word.stem, 0) + each
    distinct = tuple({word for text in texts for word in text if word.stem in counts})
    weights = {stem: count / (count + _SATURATION) for stem, count in counts.items()}
    return Document(tool.name, distinct, tuple(map(phrase, texts[:3]))), weights
