"""The parts of migrations that read or change stored JSON, which no SQL does alike on both databases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from pydantic_core import from_json, to_json

from callsheet.states import CREATED
from callsheet.store.approvals import place_in_inbox
from callsheet.store.dialect import Dialect
from callsheet.store.feed import HALTS, STATE_BITS
from callsheet.store.items import error_and_usage


def _move_mailboxes(db: Dialect) -> None:
    for run, written in db.query("select run, facts from tasks where path = '' and facts like ?", '%"mailbox":%'):
        facts = from_json(written)
        signals = facts.pop("mailbox", ())
        for number, (event, data) in enumerate(signals, -len(signals)):  # before any that arrives from now on
            db.query("insert into signals values (?, ?, ?, ?, null)", run, number, event, data)
        _rewrite(db, run, "", facts | {"unconsumed": len(signals)})


def _count_ongoing_items(db: Dialect) -> None:
    rows = db.query("select run, path from tasks where state in ('READY', 'RUNNING', 'BLOCKED') and path like ?", "%]")
    for (run, path), count in Counter((run, item.rpartition("[")[0]) for run, item in rows).items():
        for (written,) in db.query("select facts from tasks where run = ? and path = ?", run, path):
            _rewrite(db, run, path, from_json(written) | {"ongoing": count})


def _fill_inbox(db: Dialect) -> None:
    for run, path, written in db.query("select run, path, facts from tasks where reason = 'approval'"):
        sql = "update tasks set asked = ?, expires = ?, turn = ? where run = ? and path = ?"
        db.query(sql, *place_in_inbox(run, path, from_json(written)), run, path)


def _index_items(db: Dialect) -> None:
    select = (
        "select run, path, facts from tasks where (run, path) > (?, ?) and path like ? "
        "and (facts like ? or facts like ?) order by run, path limit 5000"
    )
    update = (
        "update tasks set erred = ?, model_calls = ?, input_tokens = ?, output_tokens = ?, cost = ? "
        "where run = ? and path = ?"
    )
    run = path = ""
    while rows := db.query(select, run, path, "%[%", '%"error":"%', '%"usage":{%'):
        for run, path, written in rows:
            db.query(update, *error_and_usage(from_json(written)), run, path)


def _mark_writes(db: Dialect) -> None:
    """Only its flow tells whether a step is a write. Marking too many costs a view a look at them."""
    unfinished = "select id from runs where state <> 'SUCCEEDED'"
    db.query(f"update tasks set wrote = 1 where path like ? and run in ({unfinished})", "%[%")


def _mark_halts(db: Dialect) -> None:
    """A row that only mentions a state is marked too, which costs a search a look at it."""
    for state in HALTS:
        sql = f"update events set states = states + ? where {db.contains.format('entries')}"
        word = "reopen" if state == CREATED else state  # each task's first event mentions CREATED
        db.query(sql, STATE_BITS[state], to_json(word))


def _rewrite(db: Dialect, run: str, path: str, facts: object) -> None:
    db.query("update tasks set facts = ? where run = ? and path = ?", to_json(facts).decode(), run, path)


# Each runs after the scripts of its version.
UPGRADES: dict[int, tuple[Callable[[Dialect], None], ...]] = {
    2: (_move_mailboxes, _count_ongoing_items, _fill_inbox, _index_items, _mark_writes, _mark_halts)
}
