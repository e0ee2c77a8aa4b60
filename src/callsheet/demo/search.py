"""Full-text search over the demo's made-up articles and past tickets, with SQLite's FTS5."""

import re
import threading
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

import apsw

from callsheet.demo.records import Article, Department, PastTicket

Record = TypeVar("Record", Article, PastTicket)

_MAX_WORDS = 100
_COMMON_WORDS = re.compile(
    "a|about|am|an|and|are|as|at|be|been|but|by|can|could|d|did|do|does|for|from|get|had|has|have|hello|help|hi|how|i|"
    "if|in|is|it|ll|m|me|my|need|now|of|on|or|please|s|so|t|that|the|there|this|to|ve|want|was|we|what|when|where|why|"
    "will|with|would|you|your"
)
_BEST_MATCHES = "SELECT rowid FROM entries(?) ORDER BY bm25(entries, 3.0, 1.0)"


class Index(Generic[Record]):
    """The records of one file, in memory. Matches in the field `heading` count for more than those in `detail`."""

    def __init__(self, file: str, record: type[Record], heading: str, detail: str) -> None:
        rows = tomllib.loads((Path(__file__).parent / "data" / file).read_text(encoding="utf-8"))["entry"]
        self._records: list[Record] = [record(**row) for row in rows]
        self._lock = threading.Lock()  # steps run in threads, and share the connection
        self._db = apsw.Connection(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE entries USING fts5(heading, detail, tokenize = 'porter unicode61')")
        self._db.executemany(
            "INSERT INTO entries (rowid, heading, detail) VALUES (?, ?, ?)",
            [(number, row[heading], row[detail]) for number, row in enumerate(rows)],
        )

    def search(self, text: str, departments: Sequence[Department], limit: int) -> list[Record]:
        words = [word for word in dict.fromkeys(re.findall(r"\w+", text.lower())) if not _COMMON_WORDS.fullmatch(word)]
        if not words:
            return []
        # Quoted, so that a customer's NOT, * or column: is a word to find and not query syntax.
        query = " OR ".join(f'"{word}"' for word in words[:_MAX_WORDS])
        with self._lock:
            ranked = [self._records[number] for (number,) in self._db.execute(_BEST_MATCHES, (query,))]
        return [record for record in ranked if record.department in departments][:limit]


ARTICLES = Index("articles.toml", Article, "title", "body")
HISTORY = Index("history.toml", PastTicket, "text", "resolution")
