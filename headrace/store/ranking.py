"""Ranking short texts against a query with BM25, in any script and with no dictionary."""

import re
import unicodedata
from collections import Counter, defaultdict
from itertools import pairwise
from math import log

_K1, _B = 1.2, 0.75
_STEM_CHARS = 5

_HAN = "\u3400-\u9fff\U00020000-\U000323af"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc\uac00-\ud7af{_HAN}"
"""Thai, Lao, Myanmar, Khmer, kana and Han, and Hangul, whose particles join the word before them."""
_INDIC = "\u0900-\u0963\u0966-\u0dff"
"""Their vowel signs are not letters to `re`."""
_PIECES = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)")
_WORD_SIGNS = re.compile(f"[{_HAN}\uac00-\ud7af]")
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
"""Accents, and the vowel points of Hebrew and Arabic."""


def terms(text: str) -> list[str]:
    """Words and their beginnings, which stand in for stems. Where a script has no spaces, pairs of characters."""
    plain = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    found: list[str] = []
    for unspaced, word in _PIECES.findall(unicodedata.normalize("NFC", plain)):
        if word:
            found += word, f"{(word.removesuffix('s') if len(word) > 3 else word)[:_STEM_CHARS]}*"
        else:
            found += (*map("".join, pairwise(unspaced)), *_WORD_SIGNS.findall(unspaced))
    return found


class Ranking:
    """An inverted index of numbered texts, so a query costs only what shares a term with it."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._lengths: dict[int, int] = {}

    def add(self, number: int, text: str) -> None:
        counts = Counter(terms(text))
        self._lengths[number] = counts.total()
        for term, count in counts.items():
            self._counts[term][number] = count

    def remove(self, number: int, text: str) -> None:
        del self._lengths[number]
        for term in set(terms(text)):
            del self._counts[term][number]
            if not self._counts[term]:
                del self._counts[term]

    def scores(self, query: str) -> dict[int, float]:
        """For each text that shares a term with the query."""
        lengths = self._lengths
        scores: defaultdict[int, float] = defaultdict(float)
        mean = sum(lengths.values()) / max(len(lengths), 1)
        for term in dict.fromkeys(terms(query)):
            counts = self._counts.get(term, {})
            rarity = log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
            for number, count in counts.items():
                scores[number] += rarity * count / (count + _K1 * (1 - _B + _B * lengths[number] / mean))
        return scores
