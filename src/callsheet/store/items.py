"""The numbered children of one task, by state.

Most succeed, and indexing those would slow every step. So the others are read off two indexes, and those that
succeeded are the numbers that are left. Likewise, a map's waiting items are what is left of its open ones.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import filterfalse, islice

from pydantic_core import from_json

from callsheet import paths
from callsheet.core import writes
from callsheet.core.task import Task
from callsheet.core.transitions import TRANSITIONS
from callsheet.flow.nodes import Approval, Loop, Map, Node, Set, Sleep, Wait, Work
from callsheet.flow.values import JsonObject
from callsheet.states import BLOCKED, CREATED, FAILED, OPEN, READY, RUNNING, SUCCEEDED
from callsheet.store.dialect import Dialect, Row
from callsheet.store.schema import IS_OPEN

_OF_PARENT = "run = ? and rtrim(path, '0123456789]') = ?"
_IS_HALTED = (
    "(state <> 'READY' and state <> 'RUNNING' and state <> 'SUCCEEDED' or dormant is not null or erred is not null) "
    "and path like '%]'"
)
_AT_WORK = f"from tasks where {_OF_PARENT} and {IS_OPEN} and dormant is null and erred is null and state <> 'BLOCKED'"
_UNSUCCESSFUL = ", ".join(f"'{state}'" for state in TRANSITIONS if state != SUCCEEDED)
_BELOW = "from tasks where run = ? and path >= ? and path < ?"
_IN_ORDER = "order by length(path), path limit ? offset ?"
_BACKWARDS = "order by length(path) desc, path desc limit ? offset ?"
LEAVES = (Work, Set, Sleep, Wait, Approval)
_USAGE = ("model_calls", "input_tokens", "output_tokens", "cost")


def error_and_usage(facts: JsonObject) -> Row:
    """A task's columns of those names."""
    erred = 1 if facts.get("error") else None
    if not (usage := facts.get("usage")):
        return erred, None, None, None, None
    return erred, *(usage.get(name, 0) for name in _USAGE[:-1]), usage.get("cost")


def may_stand(task: Task) -> bool:
    """`writes.stands`, but for the undoing of a container, which does not write the rows below it again."""
    if task.in_doubt or task.completed is not None or task.stood:
        return task.in_doubt if task.key == paths.COMPENSATE else writes.is_write(task) and not task.undone
    return False


def is_one_task(node: Node) -> bool:
    return isinstance(node, LEAVES) and not (node.fallback or node.review_if or node.compensate)


def _waiting_state(parent: Task) -> str | None:
    """The one in which a map's items wait."""
    if not isinstance(parent.node, Map):
        return None
    return BLOCKED if isinstance(parent.node.do, LEAVES) else RUNNING


def _halted(parent: Task) -> str:
    """The index leaves out long paths, so a parent that may have such items is served without it."""
    is_indexed = len(parent.path) + len("[999999999]") < 200
    return f"from tasks where {_OF_PARENT} and {_IS_HALTED}{' and length(path) < 200' * is_indexed}"


def _without(numbers: Sequence[int], others: Collection[int], offset: int, limit: int) -> list[int]:
    if not others:
        return list(numbers[offset : offset + limit])
    return list(islice(filterfalse(set(others).__contains__, numbers), offset, offset + limit))


class ItemStore:
    def __init__(self, db: Dialect, run: str) -> None:
        self.db = db
        self._run = run

    def counts(self, parent: Task) -> dict[str, int]:
        counts: Counter[str] = Counter()
        sources = [_halted(parent)]
        if waiting := _waiting_state(parent):
            sources = [f"{_halted(parent)} and state {side} '{waiting}'" for side in "<>"]
        parts = [f"select state, count(*) {source} group by state" for source in (*sources, _AT_WORK)]
        for state, count in self.db.query(" union all ".join(parts), *self._of(parent) * len(parts)):
            counts[state] += count
        if waiting is not None:
            counts[waiting] += parent.ongoing - sum(counts[state] for state in OPEN)
        counts[SUCCEEDED] += len(self._stored(parent)) - counts.total()
        return {state: count for state, count in sorted(counts.items()) if count > 0 and state != CREATED}

    def page(self, parent: Task, state: str | None, offset: int, limit: int) -> list[int]:
        """Their numbers."""
        of_parent = self._of(parent)
        if state == CREATED:
            return []
        if state in (READY, RUNNING):
            numbers = self._numbers(parent, f"{_halted(parent)} and state = ?", *of_parent, state)
            numbers += self._numbers(parent, f"{_AT_WORK} and state = ?", *of_parent, state)
            return sorted(numbers)[offset : offset + limit]
        if state not in (None, SUCCEEDED):
            return self._halted_page(parent, state, offset, limit)
        if state == SUCCEEDED:
            return self._succeeded(parent, offset, limit)
        others = self._numbers(parent, f"{_halted(parent)} and state = ?", *of_parent, CREATED)
        return _without(self._stored(parent), others, offset, limit)

    def _succeeded(self, parent: Task, offset: int, limit: int) -> list[int]:
        """Numbers of ever more digits are looked at, until there are enough or all have been found."""
        of_parent, stored = self._of(parent), self._stored(parent)
        wanted = min(limit, self.counts(parent).get(SUCCEEDED, 0) - offset)
        others, digits, found = self._numbers(parent, _AT_WORK, *of_parent), 0, list[int]()
        source = f"{_halted(parent)} and state in ({_UNSUCCESSFUL}) and length(path) = ?"
        while len(found) < wanted and digits < len(str(stored[-1])):
            digits += 1
            others += self._numbers(parent, source, *of_parent, len(parent.path) + len("[]") + digits)
            found = _without(stored[: bisect_left(stored, 10**digits)], others, offset, limit)
        return found

    def _halted_page(self, parent: Task, state: str, offset: int, limit: int) -> list[int]:
        """Each row before the page is visited, so it is read from the nearer end where their number is known."""
        select, given = f"select path {_halted(parent)} and state = ?", (*self._of(parent), state)
        if state == _waiting_state(parent) and offset > parent.ongoing / 2:
            left = max(self.counts(parent).get(state, 0) - offset, 0)
            rows = self.db.query(f"{select} {_BACKWARDS}", *given, min(limit, left), max(left - limit, 0))
            return self._keys(rows[::-1])
        return self._keys(self.db.query(f"{select} {_IN_ORDER}", *given, limit, offset))

    def troubled(self, parent: Task, limit: int) -> list[int]:
        """The first that have failed or are blocked, or that met an error."""
        tests = {state: "" if state in (FAILED, BLOCKED) else "and erred = 1" for state in TRANSITIONS}
        firsts = " union all ".join(
            f"select * from (select path {_halted(parent)} and state = '{state}' {test} {_IN_ORDER}) as part"
            for state, test in tests.items()
            if state != CREATED
        )
        return sorted(self._keys(self.db.query(firsts, *(*self._of(parent), limit, 0) * (len(tests) - 1))))[:limit]

    def usage(self, parent: Task, but: Collection[int]) -> JsonObject:
        """Of all that is in them, but for a few."""
        _, first, last = self._below(parent)
        starts = sorted(paths.join(parent.path, number) for number in but)
        ends = [f"{path[:-1]}^" for path in starts]  # what is in the item "m[3]" sorts from that up to "m[3^"
        if (used := parent.used) is None:
            return self._usage([*zip([first, *ends], [*starts, last], strict=True)])
        left_out = self._usage([*zip(starts, ends, strict=True)]) if used and starts else {}
        return {name: max(round(total - left_out.get(name, 0), 12), 0) for name, total in used.items()}

    def _usage(self, ranges: list[tuple[str, str]]) -> JsonObject:
        sums = ", ".join(f"sum({name})" for name in _USAGE)
        sql = " union all ".join([f"select {sums} {_BELOW} and model_calls is not null"] * len(ranges))
        rows = self.db.query(sql, *(value for ends in ranges for value in (self._run, *ends)))
        parts = {name: [row[place] for row in rows if row[place] is not None] for place, name in enumerate(_USAGE)}
        return {name: sum(each) if name == "cost" else int(sum(each)) for name, each in parts.items() if each}

    def writes(self, limit: int) -> list[str]:
        """The first paths, in any of the run's items, of which `may_stand` holds."""
        sql = f"select path from tasks where run = ? and wrote is not null {_IN_ORDER}"
        return [path for (path,) in self.db.query(sql, self._run, limit, 0)]

    def tally(self, parent: Task) -> list[Row]:
        """Them and all that is in them, in groups of one node and state: a path, the state, and how many."""
        body = parent.node.do if isinstance(parent.node, Map | Loop) else None
        if body is not None and is_one_task(body):
            firsts = {state: (self.page(parent, state, 0, 1), count) for state, count in self.counts(parent).items()}
            return [(paths.join(parent.path, first), state, count) for state, ([first], count) in firsts.items()]
        rest = f"ltrim(substr(path, {len(parent.path) + 2}), '0123456789')"
        sql = f"select min(path), state, count(*) {_BELOW} and state <> 'CREATED' group by {rest}, state order by 1"
        return self.db.query(sql, *self._below(parent))

    def _stored(self, parent: Task) -> Sequence[int]:
        """The numbers that have a row. A map or loop takes them in turn, so only a fork can leave gaps."""
        if isinstance(parent.node, Map | Loop):
            if parent.round == 1 and not parent.reentered:
                return range(parent.cursor)
            is_fork = any(task.forked_from for task in parent.ancestors())
            has_own_result = parent.state == SUCCEEDED and not (parent.fell_back or parent.supplied)
            is_through = has_own_result or parent.cursor == parent.size
            if not is_fork or (is_through and not self._halted_page(parent, CREATED, 0, 1)):
                return range(self._first_gap(parent))
        source = f"{_BELOW} and rtrim(path, '0123456789]') = ?"
        return sorted(self._numbers(parent, source, *self._below(parent), f"{parent.path}["))

    def _first_gap(self, parent: Task) -> int:
        def is_missing(number: int) -> bool:
            sql = "select 1 from tasks where run = ? and path = ?"
            return not self.db.query_by_key(sql, self._run, paths.join(parent.path, number))

        low = high = parent.cursor
        while not is_missing(high):
            low, high = high + 1, 2 * high + 1
        return bisect_left(range(high), True, low, key=is_missing)

    def _numbers(self, parent: Task, source: str, *params: object) -> list[int]:
        """As one value, which is several times as fast as a row for each."""
        ((joined,),) = self.db.query(f"select string_agg(path, '') {source}", *params)
        if joined is None:
            return []
        numbers: list[int] = from_json(joined.replace(f"]{parent.path}[", ",")[len(parent.path) :])
        return numbers

    def _keys(self, rows: list[Row]) -> list[int]:
        return [int(paths.split(path)[-1]) for (path,) in rows]

    def _of(self, parent: Task) -> tuple[str, str]:
        return self._run, f"{parent.path}["

    def _below(self, parent: Task) -> tuple[str, str, str]:
        """What lies below the numbered children of a path sorts from "path[" up to "path\\"."""
        return self._run, f"{parent.path}[", f"{parent.path}\\"
