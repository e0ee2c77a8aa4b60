"""Signals that came before their waits. Each is a row of its own, read and consumed in the order of its arrival."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from callsheet.core.decision import Decision
from callsheet.core.run import Run, Unread

TABLE: Final = "signals"
_PAGE = 32


def put(d: Decision, event: str, ref: str) -> None:
    run = d.run
    d.note(run.root, "signal", event=event, data=ref)
    _unread(run, event).new[run.head.seq] = ref
    run.writes[TABLE, f"{run.id}:{run.head.seq}"] = [run.id, run.head.seq, event, ref, None]


def take(d: Decision, event: str, fits: Callable[[str], bool]) -> str | None:
    """Consumes the first signal whose data fits."""
    run = d.run
    if not run.root.unconsumed:
        return None
    unread = _unread(run, event)
    number = _first(unread.stored, fits)
    while number is None and not unread.is_whole:
        page = dict(run.history.signals(run.id, event, unread.last, _PAGE))
        unread.stored |= page
        unread.last, unread.is_whole = max(page, default=0), len(page) < _PAGE
        number = _first(page, fits)
    if number is None and (number := _first(unread.new, fits)) is None:
        return None
    ref = unread.stored.pop(number, None) or unread.new.pop(number)
    d.note(run.root, "consume", event=event, data=ref)
    run.writes[TABLE, f"{run.id}:{number}"] = [run.id, number, event, ref, run.head.seq]
    return ref


def _first(signals: dict[int, str], fits: Callable[[str], bool]) -> int | None:
    return next((number for number, ref in signals.items() if fits(ref)), None)


def _unread(run: Run, event: str) -> Unread:
    if event not in run.unread:
        run.unread[event] = Unread(is_whole=run.head.version == 0)
    return run.unread[event]
