"""Turns names and prose into comparable words."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import Stemmer

from palette.search.stop_words import STOP_WORDS

_MAX_WORD_CHARS = 40
_MIN_PART_CHARS = 3
_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_UNSPACED = f"{_HAN}\u3040-\u30ff\uac00-\ud7af"  # and kana, and hangul with its attached particles
_TOKEN = re.compile(f"[{_UNSPACED}]+|[^\\W_{_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_HAN_CHARACTERS = re.compile(f"[{_HAN}]").findall
_ACCENTS = re.compile("[\u0300-\u036f]")
# getURL, URLList, but not URLs; top10
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s$)[a-z])|(?<=[a-z]{3})(?=[0-9])")

_stemmers = threading.local()  # a stemmer is not thread-safe


class Word(NamedTuple):
    spelling: str
    stem: str
    alternative: bool
    """It restates its neighbours: `github` beside `git` and `hub`."""


def words(text: str) -> list[Word]:
    """The words of `text` in order, split, folded and without stop words."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))
    return [*chain.from_iterable(map(_split, _TOKEN.findall(text)))]


def tokens(text: str) -> list[str]:
    """The words of `text` as they were typed."""
    return _TOKEN.findall(unicodedata.normalize("NFC", text))


def spaced(identifiers: str) -> str:
    """`getPull_request` as `get Pull request`."""
    return " ".join(part for token in _TOKEN.findall(identifiers) for part in _HUMP.split(token))


def joined(text: list[Word], known: Callable[[str], object]) -> Iterator[Word]:
    """The `known` words that `text` spells with a space too many."""
    for first, second in pairwise(text):
        if known(stem := _stem(spelling := first.spelling + second.spelling)):
            yield Word(spelling, stem, alternative=True)


def parted(word: Word, known: Callable[[str], object]) -> list[Word]:
    """The two `known` words that an unknown one runs together, if any."""
    if not known(word.stem):
        for cut in range(_MIN_PART_CHARS, len(word.spelling) - _MIN_PART_CHARS + 1):
            parts = word.spelling[:cut], word.spelling[cut:]
            if all(known(_stem(part)) for part in parts):
                return [Word(part, _stem(part), alternative=True) for part in parts]
    return []


@lru_cache(maxsize=50_000)
def _split(token: str) -> tuple[Word, ...]:
    if token.isascii() and token.isalpha() and token.islower():  # most are, and have no parts
        spelling = token[:_MAX_WORD_CHARS]
        return () if spelling in STOP_WORDS else (Word(spelling, _stem(spelling), False),)
    if _IS_UNSPACED(token):
        parts = [token[i : i + 2] for i in range(max(len(token) - 1, 1))]
        others = _HAN_CHARACTERS(token) if len(token) > 1 else []
    else:
        parts = _HUMP.split(token)
        others = [token] if len(parts) > 1 else []
    return tuple(
        Word(spelling, _stem(spelling), alternative)
        for alternative, texts in ((False, parts), (True, others))
        for text in texts
        if (spelling := text.casefold()[:_MAX_WORD_CHARS]) not in STOP_WORDS
    )


@lru_cache(maxsize=50_000)
def _stem(spelling: str) -> str:
    if not hasattr(_stemmers, "english"):
        _stemmers.english = Stemmer.Stemmer("english", 0)
    return str(_stemmers.english.stemWord(spelling))
