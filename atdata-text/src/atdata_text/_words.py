"""From texts to hashes of their words, whatever the letter case, spacing and punctuation.

Characters are judged by Unicode 3.2, which every Python has, so that all machines find the same words.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any
from unicodedata import ucd_3_2_0 as unicode

import numpy as np
from numpy.typing import NDArray

from atdata.kit.shards import kernel

Hashes = NDArray[np.uint64]

SEPARATOR, LETTER, SINGLE, MARK = range(4)
"""A single character is a word by itself. A mark, such as an accent, belongs to the word before it."""
NEXT_LETTER, NEXT_WORD = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93
"""A hash is a polynomial, modulo 2**64: of a word's letters, and of a run's words."""
_KNOWN = 0x20000
_JUDGED = (range(0x3400), range(0xA000, 0xD7A4), range(0xF900, 0x10500), range(0x1D000, 0x1D800))
# Thai and Lao, Tibetan, Burmese, Khmer; Chinese, Japanese and Yi; emoji.
_UNSPACED = ((0xE00, 0x10A0), (0x1780, 0x1800), (0x2E80, 0x3130), (0x31A0, 0xA4D0), (0x1F000, 0x1FB00))


@dataclass(frozen=True)
class Words:
    """The words of some texts, as running sums, from which the hash of any run is one subtraction away."""

    sums: Hashes
    """`sums[n]` is the hash of the first n words."""
    ends: Hashes
    """Text i has the words from `ends[i]` to `ends[i + 1]`."""

    def __len__(self) -> int:
        return len(self.ends) - 1

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.ends).astype(np.int64)

    def runs(self, widths: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the text and the end of each run, given the width of each text's runs."""
        counts = self.counts - widths + 1
        texts = np.repeat(np.arange(len(self)), counts)
        return texts, np.arange(len(texts)) + (self.ends[1:].astype(np.int64) + 1 - np.cumsum(counts))[texts]

    def hashes(self, ends: NDArray[np.int64], widths: Any) -> Hashes:
        return self.sums[ends] - self.sums[ends - widths] * np.uint64(NEXT_WORD) ** np.uint64(widths)


def words_of(texts: Sequence[str]) -> Words:
    if kernel.native is None:
        return _words_of(texts)
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.uint64)
    # There is room for a word at each byte. Pages that stay untouched take no memory.
    sums, ends = np.empty(int(bounds[-1]) + 1, np.uint64), np.empty_like(bounds)
    fitted = kernel.native.words(b"".join(encoded), bounds[:, None], _fold(), sums[:, None], ends[:, None])
    return Words(sums[: int(ends[-1]) + 1], ends) if fitted else _words_of(texts)


def _words_of(texts: Sequence[str]) -> Words:
    """The twin of the kernel's `words`."""
    found = [_hashes_in(text) for text in texts]
    words = np.concatenate([np.empty(0, np.uint64), *found])
    words = (words ^ words >> np.uint64(32)) * np.uint64(NEXT_WORD)
    words ^= words >> np.uint64(29)
    _, sums = _running(np.full(len(words), NEXT_WORD, np.uint64), words)
    return Words(sums, np.cumsum([0, *map(len, found)], dtype=np.uint64))


def _hashes_in(text: str) -> Hashes:
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    factors, terms = _fold()[np.minimum(codes, _KNOWN - 1)].T
    factors[codes >= _KNOWN], terms[codes >= _KNOWN] = NEXT_LETTER - 1 + SINGLE, codes[codes >= _KNOWN]
    kinds = factors & np.uint64(3)
    own = kinds[places := np.flatnonzero(kinds != MARK)]
    follows_letter = np.concatenate([[False], own[:-1] == LETTER])[: len(own)]
    starts = places[(own == SINGLE) | ((own == LETTER) & ~follows_letter)]
    stops = np.append(starts[1:], len(codes))[: len(starts)]
    products, sums = _running(factors - kinds + np.uint64(1), terms)
    return sums[stops] - sums[starts] * products[stops] * _inverse(products[starts])


def _running(factors: Hashes, terms: Hashes) -> tuple[Hashes, Hashes]:
    """Return the products of the factors so far, and each value of `sum = sum * factor + term`, from 0."""
    products, sums = np.ones(len(terms) + 1, np.uint64), np.zeros(len(terms) + 1, np.uint64)
    np.cumprod(factors, out=products[1:])
    np.cumsum(terms * _inverse(products[1:]), out=sums[1:])
    return products, sums * products


def _inverse(odd: Hashes) -> Hashes:
    """Modulo 2**64, by Newton's method: each round doubles the three bits that are right at first."""
    found = odd
    for _ in range(5):
        found = found * (np.uint64(2) - odd * found)
    return found


@cache
def _fold() -> Hashes:
    """For each character, the factor and the term with which it enters a word's hash.

    A character may stand for several letters, as ß does. Each factor is 1 modulo 4, and holds the
    character's kind in place of those two bits.
    """
    fold = np.stack(
        [np.full(_KNOWN, NEXT_LETTER - 1 + LETTER, np.uint64), np.arange(_KNOWN, dtype=np.uint64)], 1
    )
    for low, high in _UNSPACED:
        fold[low:high, 0] = NEXT_LETTER - 1 + SINGLE
    fold[0x2000:0x2C00] = fold[0x2E00:0x2E80] = 0  # Signs and punctuation that came after Unicode 3.2.
    codes = [code for code in chain(*_JUDGED) if unicode.category(chr(code)) != "Cn"]
    fold[codes] = np.array([_entry(chr(code)) for code in codes], np.uint64)
    return fold


def _entry(character: str) -> tuple[int, int]:
    category = unicode.category(character)
    # Soft hyphens, joiners and the like are unseen.
    if category == "Cf" or character == "\xad" or "\ufe00" <= character <= "\ufe0f":
        return SEPARATOR if character == "\u200b" else MARK, 0
    if category[0] not in "LNM" and category != "So":
        return SEPARATOR, 0
    letters = unicode.normalize("NFKD", unicode.normalize("NFKD", character).casefold())
    factor, term = 1, 0
    for letter in letters:
        factor, term = factor * NEXT_LETTER % 2**64, (term * NEXT_LETTER + ord(letter)) % 2**64
    first, kind = ord(letters[0]), LETTER
    if unicode.category(letters[0])[0] == "M":
        kind = MARK
    elif category == "So" or (first >= _UNSPACED[0][0] and any(a <= first < b for a, b in _UNSPACED)):
        kind = SINGLE
    return factor - 1 + kind, term
