"""Searching the event log. Beside (run, seq) it indexes only rare states, since more would slow every commit."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import repeat, starmap
from operator import attrgetter, contains

import msgspec.json
from pydantic_core import from_json, to_json

from callsheet.core.events import Event
from callsheet.states import BLOCKED, CANCELLED, CREATED, FAILED, READY, RUNNING, SKIPPED, SUCCEEDED
from callsheet.store.dialect import Dialect, Row

EVENTS_PER_ROW = 256
EVENTS_BESIDE_A_HALT = 32  # in its row, where it is one of FEW_HALTS
FEW_HALTS = 8
LONG_COMMIT = 8192  # events
LARGEST_PAGE = 128  # rows
PAGE_FORWARDS = 8  # rows. PostgreSQL's driver keeps the GIL while it decodes them
FEW_TASKS = 2000
STRETCHES = 128  # the most into which a search is cut
MOST_WORDS = 4  # to search for at once. More are as soon found by parsing every row
HALTS = (BLOCKED, FAILED, CANCELLED, SKIPPED, CREATED)  # the rare states
STATE_BITS: dict[str | None, int] = {None: 0} | {  # stored
    state: 1 << place for place, state in enumerate((READY, RUNNING, SUCCEEDED, *HALTS))
}
_HAS_HALTS = "states > 7"
_first_digits = re.compile(r"\[(\d\d?)").findall
quickly = msgspec.json.Encoder().encode  # facts and events are plain values, which it writes in half the time


def events_in(entries: bytes) -> list[Event]:
    return list(starmap(Event, from_json(entries)))


def states_in(entries: Sequence[Event]) -> int:
    bits = 0
    for entry in entries:
        bits |= STATE_BITS[entry.target]
    return bits


def _item_bits(paths: Collection[str]) -> int:
    """One for how each number begins, so that neighbours share it whether they are taken by number or by path.

    Tasks in no item have the lowest. They are stored.
    """
    bits = {2 << int(digits) % 61 for digits in set(_first_digits("".join(paths)))}
    return sum(bits) + (not all(map(contains, paths, repeat("["))))


def _item_bit(path: str) -> int:
    """That of its largest number, which tells the tasks of a long map apart."""
    return _item_bits([max(re.findall(r"\[\d+", path), key=len, default="")])


def _bits_of(tasks: Collection[str]) -> int:
    return sum(set(map(_item_bit, tasks)))


def in_rows(run: str, entries: Sequence[Event]) -> Iterator[Row]:
    """A long commit's events. A page of those in a rare state reads a row for each, so such rows are short."""
    for start in range(0, len(entries), EVENTS_PER_ROW):
        part = entries[start : start + EVENTS_PER_ROW]
        counts = Counter(map(attrgetter("target"), part))
        size = EVENTS_BESIDE_A_HALT if any(0 < counts[state] <= FEW_HALTS for state in HALTS) else EVENTS_PER_ROW
        for first in range(0, len(part), size):
            row = part[first : first + size]
            items = _item_bits(set(map(attrgetter("task"), row)))
            yield run, row[-1].seq, row[-1].time, quickly(row), states_in(row), items


def seqs_by_task(entries: Sequence[Event]) -> dict[str, tuple[int, int]]:
    """The first and last of each, or a search for the task that opened a long map would go through all its items."""
    firsts = {entry.task: entry.seq for entry in reversed(entries)}
    return {entry.task: (firsts[entry.task], entry.seq) for entry in entries}


def like(pieces: Sequence[str]) -> str:
    """With any text between them, for `like ? escape '!'`."""
    return "%".join(piece.replace("!", "!!").replace("%", "!%").replace("_", "!_") for piece in pieces)


def word_for(path: str) -> bytes:
    """Text that every event of the task holds. A search is slower for each place where its first byte occurs."""
    return to_json(path)[1:] if path else b'"",'


def _holding(entries: bytes, words: Sequence[bytes]) -> Iterator[Event]:
    """The events of a row that hold all the words, latest first. The others are not parsed."""
    texts = list(map(bytes, msgspec.json.decode(entries, type=list[msgspec.Raw])))
    for word in words:
        texts = [text for text in texts if word in text]
    return (Event(*from_json(text)) for text in reversed(texts))


def _of_tasks(entries: bytes, tasks: Collection[str]) -> Iterator[Event]:
    found = _holding(entries, [*map(word_for, tasks)]) if len(tasks) == 1 else reversed(events_in(entries))
    return (entry for entry in found if entry.task in tasks)


def _in_items(items: int | None, test: str, params: Row) -> tuple[str, Row]:
    """A test of the entries, made only in rows with one of these bits. With `and`, PostgreSQL would make it first."""
    if items is None:
        return test or "true", params
    return f"case when items & ? = 0 then false else {test or 'true'} end", (items, *params)


class FeedStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db
        self._holds = db.contains.format("entries")

    def changed(self, flow: str | None, run: str | None, since: float, until: float) -> list[Row]:
        """Id, last seq and time of change of the runs that may have events in the period, latest first."""
        given = {column: value for column, value in (("flow", flow), ("id", run)) if value is not None}
        return self.db.query(
            "select id, seq, updated from runs where updated >= ? and created <= ?"
            f"{''.join(f' and {column} = ?' for column in given)} order by updated desc",
            *(since, until, *given.values()),
        )

    def last_seq_before(self, run: str, time: float) -> int:
        rows = self.db.query("select seq from events where run = ? and time < ? order by seq desc limit 1", run, time)
        return int(rows[0][0]) if rows else 0

    def mentioning(
        self, runs: Collection[str], words: Sequence[bytes], state: str | None, since: float
    ) -> Iterator[tuple[str, Event]]:
        """A superset of the events from `since` on that hold all of `words` and lead to `state`, in one read."""
        test, params = self._matching(words, state, since)
        sql = f"select run, entries from events where run {self.db.among} and {test} order by run, seq"
        for run, entries in self.db.query(sql, self.db.listed(runs), *params):
            for entry in events_in(entries):
                yield run, entry

    def last_mentioning(
        self,
        run: str,
        end: int,
        tasks: Collection[str] | None,
        words: Sequence[bytes],
        state: str | None,
        period: tuple[float, float],
    ) -> Iterator[Event]:
        """Likewise for one run, from event `end` back, and read only as far as they are taken.

        With `tasks`, the parts of the log that cannot hold their events are passed over.
        """
        needed = [*words, state.encode()] if state else words
        since, until = period
        if until < math.inf:  # a row has the time of its last event, so the next one may begin within the period
            end = min(end, self.last_seq_before(run, math.nextafter(until, math.inf)) + EVENTS_PER_ROW)
        wanted = self._matching(words, state, since, None if tasks is None else _bits_of(tasks))
        for first, last in [(1, end)] if tasks is None else self.lifetimes(run, tasks, end):
            for entries in self._backwards(run, first, last, lambda: wanted):
                yield from (entry for entry in _holding(entries, needed) if first <= entry.seq <= last)

    def resets(self, run: str, tasks: Collection[str], first: int, last: int) -> Iterator[Event]:
        """The events from `last` back to `first` with which the tasks began a round."""
        test, params = self._of_any(tasks, _bits_of(tasks))
        wanted = f"{_HAS_HALTS} and states & {STATE_BITS[CREATED]} > 0 and {test}", params
        for entries in self._backwards(run, first, last, lambda: wanted):
            yield from (it for it in _of_tasks(entries, tasks) if it.target == CREATED and first <= it.seq <= last)

    def has_misdated(self, run: str, first: Event, last: Event) -> bool:
        """Whether a commit between these events has a time that is not between theirs, since a clock went back."""
        sql = "select 1 from events where run = ? and seq >= ? and seq < ? and (time < ? or time > ?) limit 1"
        return bool(self.db.query(sql, run, first.seq, last.seq, first.time, last.time))

    def backwards(self, run: str, last: int, tasks: Collection[str], first: int = 1) -> Iterator[Event]:
        """The tasks' events, from `last` towards the first. The caller may drop from `tasks` as it goes."""
        bits = {task: _item_bit(task) for task in tasks}
        for entries in self._backwards(run, first, last, lambda: self._of_any(tasks, sum({bits[it] for it in tasks}))):
            yield from (entry for entry in _of_tasks(entries, tasks) if entry.seq <= last)

    def forwards(self, run: str) -> Iterator[Event]:
        sql, above = "select seq, entries from events where run = ? and seq > ? order by seq limit ?", 0
        while rows := self.db.query(sql, run, above, PAGE_FORWARDS):
            for _, entries in rows:
                yield from events_in(entries)
            above = rows[-1][0]

    def of_task(self, run: str, task: str, until: int) -> Iterator[Event]:
        """Latest first. Only the part of the log in which the task's row was written is searched."""
        for first, last in self.db.query("select first_seq, last_seq from tasks where run = ? and path = ?", run, task):
            yield from self.backwards(run, min(last or until, until), [task], first or 1)

    def times(self, run: str, seqs: Collection[int]) -> dict[int, float]:
        """Of these events."""
        holder = "select min(seq) from events where run = ? and seq >= cast(value as bigint)"
        rows = self.db.query_by_key(
            f"select last, (select entries from events where run = ? and seq = last), wanted from ("
            f"select last, string_agg(value, ' ') as wanted from (select value, ({holder}) as last "
            f"from {self.db.each}) as held group by last) as holders",
            *(run, run, self.db.listed([str(seq) for seq in seqs])),
        )
        times: dict[int, float] = {}
        for last, entries, wanted in rows:
            raw = msgspec.json.decode(entries, type=list[msgspec.Raw])
            times |= {seq: Event(*from_json(bytes(raw[seq - last - 1]))).time for seq in map(int, wanted.split())}
        return times

    def periods(self, run: str, seqs: Collection[int]) -> dict[int, tuple[float, float]]:
        """For each event, the time at which the row before its own ends, and its own. Their entries are not read."""
        time = "(select time from events where run = ? and seq {} cast(value as bigint) order by seq {} limit 1)".format
        sql = f"select value, {time('<', 'desc')}, {time('>=', 'asc')} from {self.db.each}"
        rows = self.db.query_by_key(sql, run, run, self.db.listed([str(seq) for seq in seqs]))
        return {int(seq): (before or 0.0, own) for seq, before, own in rows}

    def tasks_like(self, run: str, pieces: Sequence[str]) -> list[str] | None:
        """The paths that begin with the first of `pieces` and hold the others, unless they are many."""
        matching = "select path from tasks where run = ? and path >= ? and path < ? and path like ? escape '!' limit ?"
        rows = self.db.query(matching, run, pieces[0], f"{pieces[0]}\U0010ffff", f"{like(pieces)}%", FEW_TASKS + 1)
        return None if len(rows) > FEW_TASKS else [path for (path,) in rows]

    def lifetimes(self, run: str, tasks: Collection[str], last: int) -> list[tuple[int, int]]:
        """Stretches of the log up to event `last`, latest first, that hold the tasks' events."""
        seqs = "select coalesce(first_seq, 1) || ' ' || coalesce(last_seq, 0) from tasks where run = ? and path = value"
        rows = self.db.query_by_key(f"select ({seqs}) from {self.db.each}", run, self.db.listed(tasks))
        found: list[tuple[int, int]] = []
        for start, end in sorted((int(start), int(end) or last) for (both,) in rows for start, end in [both.split()]):
            if found and start <= found[-1][1] + last // STRETCHES:
                found[-1] = found[-1][0], max(end, found[-1][1])
            else:
                found.append((start, end))
        return [(start, min(end, last)) for start, end in reversed(found)]

    def _backwards(self, run: str, first: int, last: int, wanted: Callable[[], tuple[str, Row]]) -> Iterator[bytes]:
        ((top,),) = self.db.query("select min(seq) from events where run = ? and seq >= ?", run, last)
        below, taken = (top or last) + 1, 0
        while True:
            # A page that the log cannot fill is searched for to its very start, so the first few are of one row.
            (test, params), page = wanted(), min(max(taken // 4, 1), LARGEST_PAGE)
            sql = f"select seq, entries from events where run = ? and seq >= ? and seq < ? and {test}"
            rows = self.db.query(f"{sql} order by seq desc limit ?", run, first, below, *params, page)
            yield from (entries for _, entries in rows)
            if len(rows) < page:
                return
            below, taken = rows[-1][0], taken + page

    def _of_any(self, tasks: Collection[str], items: int) -> tuple[str, Row]:
        words = [word_for(task) for task in tasks] if len(tasks) <= MOST_WORDS else []
        return _in_items(items, " or ".join([self._holds] * len(words)), words)

    def _matching(
        self, words: Sequence[bytes], state: str | None, since: float, items: int | None = None
    ) -> tuple[str, Row]:
        tests = ["time >= ?"]
        if state is not None:
            tests.append(f"states & {STATE_BITS[state]} > 0")
        if state in HALTS:
            tests.append(_HAS_HALTS)
        elif state is not None:  # a row from the first schema claims all the common states
            words = sorted([*words, state.encode()], key=len, reverse=True)  # each that a row holds unpacks it again
        holds, params = _in_items(items, " and ".join([self._holds] * len(words)), words)
        return " and ".join([*tests, holds]), (since, *params)
