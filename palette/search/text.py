"""Turns names and prose into comparable words, in any script.

Tools and queries go through the same steps: drop optional accents, split into tokens, split
camelCase, fold case, drop stop words, and stem. Scripts without spaces are split into overlapping
pairs of characters instead of words.
"""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import regex
import Stemmer

_FUNCTION_WORDS = """
    a an the this that these those each every either neither another any some such both few many
    much more most less several other others own same
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his
    himself she her hers herself it its itself they them their theirs themselves
    anybody anyone anything everybody everyone everything nobody nothing somebody someone something
    what whatever when whenever where wherever which whichever who whoever whom whose why how
    am is are was were be been being do does did doing done have has had having
    can cannot could may might must shall should will would
    d ll m re s t ve aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren wouldn
    and or nor but yet so if then else than because although though unless whether while as
    about across against along among around at by during for from into of onto per regarding since
    through throughout to toward towards until upon via with within without
    again already also always anyway even ever here there however just maybe often only perhaps
    quite rather really still therefore thus too very no not etc
"""
_COURTESIES = "please kindly thanks thank hello hi hey ok okay want wants need needs"

STOP_WORDS = frozenset(f"{_FUNCTION_WORDS} {_COURTESIES}".split())

_PARTICLES = "on off up down in out over under above below before after between all"

PARTICLES = frozenset(_PARTICLES.split())
"""Words too common to match on their own, but needed to tell `turn_on` from `turn_off`."""

VAGUE_WORDS = """
    able available best better good great nice new current currently specific particular certain
    various different general possible sure right well now today one two first last next
    help assist give provide tell know let like look try use using go come take
    think wonder interested curious wish hope suggest recommend
    thing way kind sort type lot bit information info detail based
"""
"""Filler words. They are rare in tool descriptions, so BM25 would weight them too highly."""


_MAX_WORD_CHARS = 40
_MIN_PART_CHARS = 3

_WORD_CHAR = r"[\p{L}\p{M}\p{N}]"
# Thai, Lao, Khmer and Burmese have the line-break class "complex context". Korean has spaces, but
# attaches particles to its words.
_UNSPACED_SCRIPT = (
    r"[\p{Line_Break=Complex_Context}\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}]"
)
_UNSPACED = rf"[{_WORD_CHAR}&&{_UNSPACED_SCRIPT}]"
_SPACED = rf"[{_WORD_CHAR}--{_UNSPACED_SCRIPT}]"
_TOKENS = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*)+|(?:{_SPACED}\p{{M}}*)+", regex.V1).findall
_ASCII_TOKENS = re.compile("[A-Za-z0-9]+").findall  # the same for ASCII, and much quicker
_IS_UNSPACED = regex.compile(_UNSPACED, regex.V1).match
_CHARACTERS_WITH_MARKS = regex.compile(r"\X").findall
_HAN_CHARACTERS = regex.compile(r"\p{Han}").findall
# Writers often leave out accents and vowel points in these scripts. In Hindi or Thai, a mark is
# part of the spelling. Joiners and Arabic's stretching stroke only change how a word is drawn.
_OPTIONAL = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+"
    r"|\p{Join_Control}|\N{ARABIC TATWEEL}"
)
# The name of each group is a Snowball stemmer. Any other script is stemmed as English.
_STEMMER_BY_SCRIPT = regex.compile(
    r"(?P<arabic>\p{Arabic})|(?P<hindi>\p{Devanagari})|(?P<tamil>\p{Tamil})"
).match
# Word boundaries inside an identifier: get|URL, URL|List and top|10, but none in URLs.
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s$)[a-z])|(?<=[a-z]{3})(?=[0-9])")

_stemmers = threading.local()  # a stemmer is not thread-safe


class Word(NamedTuple):
    spelling: str
    stem: str
    alternative: bool
    """Whether this is another reading of adjacent words, such as `github` for `git` and `hub`."""


def words(text: str) -> list[Word]:
    """Return the words of `text` in order: split, case-folded, stemmed and without stop words."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = unicodedata.normalize("NFC", _OPTIONAL.sub("", decomposed))
    return [*chain.from_iterable(map(_split, tokens(text)))]


def tokens(text: str) -> list[str]:
    """Return the words of `text` as they were typed."""
    if text.isascii():
        return _ASCII_TOKENS(text)
    return _TOKENS(unicodedata.normalize("NFC", text))


def spaced(identifiers: str) -> str:
    """Split identifiers into words: `getPull_request` becomes `get Pull request`."""
    return " ".join(part for token in tokens(identifiers) for part in _HUMP.split(token))


def joined(text: list[Word], known: Callable[[str], object]) -> Iterator[Word]:
    """Yield each `known` word that two adjacent words form, such as `github` for `git hub`."""
    for first, second in pairwise(text):
        spelling = first.spelling + second.spelling
        stem = _stem(spelling)
        if known(stem):
            yield Word(spelling, stem, alternative=True)


def parted(word: Word, known: Callable[[str], object]) -> list[Word]:
    """Split an unknown word into two `known` words, or return an empty list."""
    if not known(word.stem):
        for cut in range(_MIN_PART_CHARS, len(word.spelling) - _MIN_PART_CHARS + 1):
            parts = word.spelling[:cut], word.spelling[cut:]
            if all(known(_stem(part)) for part in parts):
                return [Word(part, _stem(part), alternative=True) for part in parts]
    return []


@lru_cache(maxsize=50_000)
def _split(token: str) -> tuple[Word, ...]:
    if token.isascii() and token.isalpha() and token.islower():  # the common case: one word
        spelling = token[:_MAX_WORD_CHARS]
        return () if spelling in STOP_WORDS else (Word(spelling, _stem(spelling), False),)
    if _IS_UNSPACED(token):
        # Nothing marks where a word ends, so each pair of neighbouring characters counts as one.
        parts = [first + second for first, second in pairwise(_CHARACTERS_WITH_MARKS(token))]
        parts = parts or [token]
        alternatives = _HAN_CHARACTERS(token) if len(token) > 1 else []
    else:
        parts = _HUMP.split(token)
        alternatives = [token] if len(parts) > 1 else []
    found = []
    for alternative, texts in ((False, parts), (True, alternatives)):
        for text in texts:
            spelling = text.casefold()[:_MAX_WORD_CHARS]
            if spelling not in STOP_WORDS:
                found.append(Word(spelling, _stem(spelling), alternative))
    return tuple(found)


@lru_cache(maxsize=50_000)
def _stem(spelling: str) -> str:
    script = _STEMMER_BY_SCRIPT(spelling)
    language = str(script.lastgroup) if script else "english"
    if not hasattr(_stemmers, language):
        setattr(_stemmers, language, Stemmer.Stemmer(language, 0))
    return str(getattr(_stemmers, language).stemWord(spelling)) or spelling
