"""A worker's gates, and keeping them in step with the rows that all workers share.

A batch calls `lock` before it locks any run, `catch_up` before it starts work, `save` after it has written its
runs, and last `committed` or `roll_back`. With nothing configured and nothing failing, no gate is watched.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from callsheet.config import Config
from callsheet.core.run import Run
from callsheet.runtime.limits.breaker import GlobalSwitch, Switch
from callsheet.runtime.limits.gate import Gate
from callsheet.store.limits import CLOSED, GLOBAL, GateRow, GateStore
from callsheet.store.overdue_slots import OverdueSlots

log = logging.getLogger("callsheet")

REFRESH_SECONDS = 5.0  # the backstop for a lost hint that a breaker has opened


class Gates:
    def __init__(self, config: Config, store: GateStore) -> None:
        self.overall = GlobalSwitch(config.breaker)
        self.watched: dict[str, Gate] = {}  # those that have business with their rows
        self.is_stale = True
        self._config = config
        self._store = store
        self._gates: dict[str, Gate] = {}
        self._rows: dict[str, GateRow] = {}
        self._refreshed = 0.0
        self._locked_at = 0.0
        self._locked: list[tuple[Switch, GateRow]] = []  # each with its row as stored
        self._recounted: list[Gate] = []  # whose overdue attempts the batch in hand has stored

    def open(self, name: str, now: float, *, in_threads: bool, unsafe: bool) -> Gate:
        gate = self._gates[name] = Gate(
            name, self._config.limits(name), self._store, in_threads=in_threads, unsafe=unsafe
        )
        if name in self._rows:
            gate.switch.see(self._rows[name], now)
        if gate.needs_row:
            self.watched[name] = gate
        return gate

    def look_again(self) -> None:
        """Another process may have changed a row or freed a slot."""
        self.is_stale, self.overall.look_at = True, 0.0
        for gate in self.watched.values():
            gate.switch.look_at = 0.0

    def rewind(self, now: float) -> None:
        """This process's clock has gone back."""
        self.overall.rewind(now)
        for gate in self._gates.values():
            gate.switch.rewind(now)
            gate.budget.rewind(now)
        self.look_again()

    def hold_slots(self) -> bool:
        return any(len(gate.in_flight) > len(gate.overdue) for gate in self.watched.values())

    def lock(self, names: Collection[str], now: float) -> None:
        self._locked_at = now
        for name in sorted(names):
            switch = self.overall if name == GLOBAL else self._gates[name].switch
            row = self._store.lock(name)
            self._locked.append((switch, replace(row, queue=dict(row.queue))))
            switch.see(row, now)
            switch.locked, switch.look_at = True, 0.0

    def catch_up(self, now: float, *, starting: bool) -> None:
        for switch, _ in self._locked:
            switch.publish(now)
        if starting and (self.is_stale or now > self._refreshed + REFRESH_SECONDS):
            self._refresh(now)

    def _refresh(self, now: float) -> None:
        self._rows = self._store.all()
        self.is_stale, self._refreshed = False, now
        for name, row in self._rows.items():
            gate = self._gates.get(name)
            switch = self.overall if name == GLOBAL else gate.switch if gate else None
            if switch is not None and not switch.locked:
                switch.see(row, now)
            if gate is not None and gate.needs_row:
                self.watched[name] = gate

    def save(self, worker: str, runs: Mapping[str, Run]) -> None:
        for switch, stored in self._locked:
            if switch.row != stored or list(switch.row.queue) != list(stored.queue):
                switch.row.written = max(switch.row.written, self._locked_at)
                self._store.save(switch.row)
        for gate in self.watched.values():
            if gate.limits.concurrency is None and gate.switch.row.probe is None:
                continue
            if gate.switch.locked and (overdue := gate.overdue_at(worker)) != gate.stored_overdue:
                self._recounted.append(gate)
                gate.stored_overdue = overdue
                OverdueSlots(self._store.db).replace(gate.name, worker, len(gate.overdue))
            rewritten: dict[str, list[str]] = {}
            for attempt in gate.in_flight:
                id, path = attempt.command.run, attempt.command.task
                if id in runs and path in runs[id].changed and path in runs[id].live and attempt not in gate.overdue:
                    rewritten.setdefault(id, []).append(path)
            for id, paths in rewritten.items():
                self._store.mark_slots(gate.name, worker, id, paths)

    def committed(self, worker: str | None) -> bool:
        """Whether the other workers should be told."""
        tell = False
        for switch, stored in self._locked:
            row = switch.row
            switch.published()
            tell |= (row.state, row.hold_until) != (stored.state, stored.hold_until)
            if row.state != stored.state:
                subject = f"The breaker of '{row.name}'" if row.name else "The global breaker"
                log.warning("%s %s", subject, "has closed" if row.state == CLOSED else f"has opened: {row.cause}")
        for name, gate in list(self.watched.items()):
            if gate.made_way:  # who waits is known only under the lock
                tell |= not gate.switch.locked or any(other != worker for other in gate.switch.row.queue)
            gate.made_way = False
            if not (gate.needs_row or gate.switch.has_news):
                del self.watched[name]
        self._unlock()
        return tell

    def _unlock(self) -> None:
        for switch, _ in self._locked:
            switch.locked = False
        self._locked.clear()
        self._recounted.clear()

    def roll_back(self) -> None:
        for switch, stored in self._locked:
            switch.row, switch.look_at = stored, 0.0
        for gate in self._recounted:
            gate.stored_overdue = None
        self._unlock()
        self.is_stale = True  # the commit may have landed
