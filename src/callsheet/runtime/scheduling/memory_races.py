"""Keeps a step's writes to memory only if what it read still holds when its result commits.

The entries are locked first, so the answer holds until the commit. Only a batch in which some attempt both read and
wrote pays for this.

A task that loses takes the entry's turn, unless an older one has it, and the writes of younger tasks that can run
again then lose to it. So the oldest always gets through, however slow it is and whichever workers the others are on.
"""

from __future__ import annotations

import time
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from callsheet.core.decide import decide
from callsheet.core.inputs import Report
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.executors.memory_reads import Entry, Page, Reads, fingerprint
from callsheet.executors.runner import Attempt
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.rerun_lines import RerunLines
from callsheet.states import READY
from callsheet.store.dialect import Dialect
from callsheet.store.memory import EVERY_KEY, MemoryStore, entry_id, place_of, without_memory, written_entries
from callsheet.store.memory_turns import Turn, TurnStore

TURN_SECONDS = 2.0  # for which a turn is kept, besides twice the time that the attempt took


def may_have_raced(requests: Sequence[Request]) -> bool:
    return any(request.attempt.reads for request in requests if request.attempt is not None)


class MemoryRaces:
    """Lives within one transaction, which has locked its runs."""

    def __init__(self, db: Dialect, requests: Sequence[Request], lines: RerunLines, now: float) -> None:
        self._lines = lines
        self._memory, self._turn_store, self._now = MemoryStore(db), TurnStore(db), now
        read: set[Entry] = set()
        written: set[Entry] = set()
        for request in requests:
            if isinstance(request.input, Report):
                written.update(written_entries(request.input.outcome.writes))
            if request.attempt is not None and request.attempt.reads is not None:
                read.update(_entries(request.attempt.reads))
        # All in one go and one order, or two workers could deadlock.
        self._locked = self._memory.lock(read | written)
        self._values = self._memory.values(read)  # and then as the batch's results leave them
        self._writers: dict[Entry, Run] = {}
        self._stored_turns = self._turn_store.at(self._locked, now)
        self._turns = self._stored_turns.copy()

    def decide(self, run: Run, attempt: Attempt, report: Report) -> None:
        outcome, reads = report.outcome, attempt.reads
        if outcome.status != "succeeded":
            decide(run, report, self._now)
            return
        task, written = run.at(report.task), written_entries(outcome.writes)
        is_current, line = task.path in run.live and task.ticket == report.ticket, task.dropped_memory
        turn = self._turn_for(run, task, attempt)
        lost = None if reads is None else next(self._losses(task, reads, written, turn), None)
        if lost is None:
            decide(run, report, self._now)
            self._note_writes(run, report, written)
        else:
            stale = replace(outcome, writes=without_memory(outcome.writes or {}), stale=_named(lost))
            decide(run, replace(report, outcome=stale), self._now)
        if not is_current:
            return
        if lost is None or task.state != READY:
            self._turns = {id: held for id, held in self._turns.items() if held.holder != turn.holder}
        elif not self._gains_turn(lost, turn) and line == task.dropped_memory:
            self._lines.pause(_named(lost), self._now)
            return
        if line is not None:
            self._lines.resume(line)

    def save(self) -> None:
        """After the batch's rows have been written."""
        if changed := {id for id, _ in self._turns.items() ^ self._stored_turns.items()}:
            self._turn_store.replace(changed, {id: self._turns[id] for id in changed & self._turns.keys()}, self._now)
        self._memory.drop_placeholders(self._locked)

    def _turn_for(self, run: Run, task: Task, attempt: Attempt) -> Turn:
        took = 0.0 if attempt.began is None else time.monotonic() - attempt.began
        return Turn(f"{run.head.span_id} {task.path}", task.started or self._now, self._now + TURN_SECONDS + 2 * took)

    def _losses(self, task: Task, reads: Reads, written: Container[Entry], turn: Turn) -> Iterator[Entry]:
        """What has changed since it was read, and then where the task must give way."""
        yield from (entry for entry, seen in reads.entries.items() if fingerprint(self._values.get(entry)) != seen)
        for page in reads.pages:
            if any((page.namespace, key) not in reads.updated for key in self._keys_of(page, reads) ^ page.keys):
                yield page.namespace, EVERY_KEY
        for entry in _entries(reads) if task.safe and not (task.stopping or task.beaten) else ():
            if (entry in written or entry[1] == EVERY_KEY) and not self._may_take(entry, turn):
                yield entry

    def _keys_of(self, page: Page, reads: Reads) -> set[str]:
        """As they are now, or enough of them to show a difference."""
        decided = {key: self._values[namespace, key] for namespace, key in self._writers if namespace == page.namespace}
        enough = len(page.keys) + len(page.own) + len(reads.updated) + len(decided) + 1
        keys = {*self._memory.keys(page.namespace, page.after, enough), *decided}
        return {key for key in keys if page.covers(key) and decided.get(key, b"") is not None}

    def _may_take(self, entry: Entry, turn: Turn) -> bool:
        held = self._turns.get(entry_id(*entry))
        return held is None or turn.since <= held.since

    def _gains_turn(self, entry: Entry, turn: Turn) -> bool:
        """False if it had it already, or an older task has."""
        id = entry_id(*entry)
        is_new = id not in self._turns or self._turns[id].holder != turn.holder
        if may_take := self._may_take(entry, turn):
            self._turns[id] = turn
        return may_take and is_new

    def _note_writes(self, run: Run, report: Report, written: dict[Entry, bytes | None]) -> None:
        writes = report.outcome.writes or {}
        for entry, value in written.items():
            place = place_of(entry)
            if run.writes.get(place) is not writes[place]:
                return  # the result was not accepted
            # Rows are written in the order of their runs, and the one to keep is the last that was decided.
            if (earlier := self._writers.get(entry, run)) is not run:
                del earlier.writes[place]
            self._values[entry], self._writers[entry] = value, run


def _entries(reads: Reads) -> list[Entry]:
    return [*reads.entries, *((page.namespace, EVERY_KEY) for page in reads.pages)]


def _named(entry: Entry) -> str:
    namespace, key = entry
    return f"the list of keys in {namespace}" if key == EVERY_KEY else f"'{key}' in {namespace}"
