"""Ranked search of one namespace, in work that does not grow with its size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from callsheet.store.dialect import Dialect
from callsheet.store.memory import ID_LENGTH, Change, MemoryStore, entry_id
from callsheet.store.memory_terms import EVERY_ENTRY, SCALE, rarity, term_id, terms

MOST_TERMS = 64
COMMON = 5000  # a term in more entries than this is not counted further
MOST_READ = 6000  # index rows, spent on the rarest terms first
LEAST_READ = 100  # for each term, whatever the others have spent
MOST_LOOKED_UP = 2000  # entries


def search(
    db: Dialect, namespace: str, query: str, limit: int, staged: Collection[Change]
) -> list[tuple[str, bytes, float]]:
    """Key, value and score, best first. `staged` changes stand in for the stored entries of their keys."""
    wanted = [term_id(namespace, term) for term in islice(dict.fromkeys(terms(query)), MOST_TERMS)]
    if not wanted:
        return []
    everything = term_id(namespace, EVERY_ENTRY)
    counts = _count(db, dict.fromkeys(wanted, COMMON) | {everything: 2 * COMMON})
    with_staged = {term: count + sum(term in change.terms for change in staged) for term, count in counts.items()}
    rarities = {term: rarity(with_staged[term], with_staged[everything]) for term in wanted}

    own = {entry_id(namespace, change.key): change for change in staged}
    scores = _score(db, {term: counts[term] for term in wanted if counts[term]}, rarities)
    scores = Counter({version: score for version, score in scores.items() if version[:ID_LENGTH] not in own})
    for id, change in own.items():
        if score := sum(change.terms.get(term, 0) * worth for term, worth in rarities.items()):
            scores[id] = score

    def entries(ranked: list[str]) -> Iterator[tuple[str, bytes, float]]:
        for first in range(0, len(ranked), 2 * limit):
            page = ranked[first : first + 2 * limit]
            stored = MemoryStore(db).current(namespace, page)
            for version in page:
                key, value = (
                    (own[version].key, own[version].value) if version in own else stored.get(version, ("", None))
                )
                if value is not None:
                    yield key, value, scores[version] / SCALE**2

    return list(islice(entries(_ranked(scores)), limit))


def _count(db: Dialect, caps: dict[int, int]) -> dict[int, int]:
    one = "(select count(*) from (select 1 from memory_terms where term = ? order by weight limit ?) as found)"
    (counts,) = db.query(f"select {', '.join([one] * len(caps))}", *(part for cap in caps.items() for part in cap))
    return dict(zip(caps, counts, strict=True))


def _score(db: Dialect, counts: dict[int, int], rarities: dict[int, int]) -> Counter[str]:
    """Rare terms are read whole. Common ones give their best entries, and are looked up for the best of the rest."""
    scores: Counter[str] = Counter()
    partly_read: dict[int, set[str]] = {}
    left = MOST_READ
    for term in sorted(counts, key=counts.__getitem__):
        most = max(min(left, COMMON - 1), LEAST_READ)
        sql = "select version, weight from memory_terms where term = ? order by weight desc, version desc limit ?"
        rows = db.query(sql, term, most)
        left -= len(rows)
        for version, weight in rows:
            scores[version] += weight * rarities[term]
        if counts[term] > most:
            partly_read[term] = {version for version, _ in rows}
    best = _ranked(scores)[:MOST_LOOKED_UP] if partly_read else []
    if best:
        # Terms are compared as text so that neither planner walks all of a common term's rows.
        sql = (
            f"select term, version, weight from memory_terms where version {db.among} and cast(term as text) {db.among}"
        )
        for term, version, weight in db.query(sql, db.listed(best), db.listed(list(map(str, partly_read)))):
            if version not in partly_read[term]:
                scores[version] += weight * rarities[term]
    return scores


def _ranked(scores: Counter[str]) -> list[str]:
    """Scores are whole numbers and ties go by the key's hash, so the order is the same everywhere."""
    return sorted(scores, key=lambda version: (-scores[version], version))
