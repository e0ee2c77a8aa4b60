"""From text to the weighted terms of the memory index. Done here, so that every database ranks alike."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b

from callsheet.flow.values import Json

EVERY_ENTRY = ""  # a term that each entry has, so that entries are counted as terms are
# BM25, against a fixed typical length: an entry's weights then never change once it is written.
K1, B, TYPICAL_LENGTH = 1.2, 0.75, 50
SCALE = 1000

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: words there are not set apart by spaces.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\uf900-\ufaff\U00020000-\U000323af"
)
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowel signs, which \w leaves out
_RUN = re.compile(rf"([{_UNSPACED}]+)|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")


def terms(text: str) -> Iterator[str]:
    """Words. In scripts without spaces, each character and each pair."""
    for run in _RUN.finditer(unicodedata.normalize("NFKC", text).casefold()):
        if unspaced := run[1]:
            for index, character in enumerate(unspaced):
                if index:
                    yield unspaced[index - 1 : index + 1]
                yield character
        else:
            yield run[0]


def text_of(value: Json) -> str:
    """The text and numbers in a value. Field names are left out, since like entries all share them."""
    if isinstance(value, dict | list):
        return " ".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return "" if value is None or isinstance(value, bool) else str(value)


def weights(text: str) -> dict[str, int]:
    counts = Counter(terms(text))
    damping = K1 * (1 - B + B * counts.total() / TYPICAL_LENGTH)
    return {term: math.ceil(SCALE * count * (K1 + 1) / (count + damping)) for term, count in counts.items()}


def rarity(entries_with_term: int, entries: int) -> int:
    return math.ceil(SCALE * math.log(1 + (max(entries - entries_with_term, 0) + 0.5) / (entries_with_term + 0.5)))


def term_id(namespace: str, term: str) -> int:
    """One number for both, so a search reads nothing of other namespaces, and the index holds no text."""
    return int.from_bytes(blake2b(f"{namespace}\0{term}".encode(), digest_size=8).digest(), signed=True)
