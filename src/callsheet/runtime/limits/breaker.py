"""One worker's side of a breaker. It judges by the calls that it made, and all workers obey the stored row."""

from __future__ import annotations

from callsheet.config import Breaker, GlobalBreaker
from callsheet.core.commands import Command, Outcome
from callsheet.runtime.limits.health import TRIPPING, RecentCalls, ResourceHealth
from callsheet.runtime.limits.pacing import Ramp, Traffic
from callsheet.store.limits import CLOSED, GLOBAL, OPEN, STOPPED, GateRow

LONGEST_HOLD = 300.0  # for the resource; the task that was told to wait longer does
COOLDOWN_GROWTH = 1.5
MOST_GROWTHS = 8


class Switch:
    """What has been learnt stays news until a commit has stored it, so a failed commit loses nothing."""

    def __init__(self, name: str) -> None:
        self.row = GateRow(name)  # as last read
        self.locked = False  # in the batch being decided
        self.look_at = 0.0  # before this, reading the row again would show nothing new
        self.has_news = False
        self._alarm: str | None = None

    @property
    def is_closed(self) -> bool:
        return self._alarm is None and self.row.state == CLOSED

    def see(self, row: GateRow, now: float) -> None:
        was_open, self.row = self.row.state != CLOSED, row
        if was_open and row.state == CLOSED and self._alarm is None:
            self._on_close(now)

    def publish(self, now: float) -> None:
        """Writes the news into the locked row."""
        raise NotImplementedError

    def published(self) -> None:
        self.has_news, self._alarm = False, None

    def _on_close(self, now: float) -> None:
        raise NotImplementedError

    def _check(self, calls: RecentCalls, now: float) -> None:
        if self.is_closed and (alarm := calls.alarm(now)):
            self.has_news, self._alarm = True, alarm


class GlobalSwitch(Switch):
    def __init__(self, settings: GlobalBreaker) -> None:
        super().__init__(GLOBAL)
        self._settings = settings
        self._recent = RecentCalls(settings)

    def observe(self, outcome: Outcome, now: float) -> None:
        failed = outcome.status in TRIPPING
        self._recent.calls.append((now, failed))
        if failed and self._settings.enabled:
            self._check(self._recent, now)

    def publish(self, now: float) -> None:
        if self._alarm is not None and self.row.state == CLOSED:
            self.row.open(STOPPED, self._alarm, now)

    def rewind(self, now: float) -> None:
        self._on_close(now)

    def _on_close(self, now: float) -> None:
        self._recent = RecentCalls(self._settings)


class ResourceSwitch(Switch):
    def __init__(self, name: str, settings: Breaker) -> None:
        super().__init__(name)
        self.traffic = Traffic()
        self.ramp: Ramp | None = None
        self._settings = settings
        self._health = ResourceHealth(settings)
        self._closed_at = float("-inf")
        self._hold_until = 0.0
        self._probed: tuple[bool, bool] | None = None  # whether the probe failed, and whether it was a retry

    @property
    def hold_until(self) -> float:
        return max(self._hold_until, self.row.hold_until)

    def observe(self, command: Command, outcome: Outcome, retry: bool, began: float, now: float) -> None:
        failed = outcome.status in TRIPPING
        if outcome.retry_after:
            self.has_news = True
            self._hold_until = max(self._hold_until, now + min(outcome.retry_after, LONGEST_HOLD))
        if (probe := self.row.probe) is not None and (probe[0], probe[2]) == (command.run, command.ticket):
            self.has_news, self._probed = True, (failed, retry)
        elif began >= self._closed_at:  # an older call tells of the outage that is over
            if retry:
                self._health.add_retry(failed, now)
            else:
                self._health.calls.append((now, failed))
            if failed and self._settings.reset != "off":
                self._check(self._health, now)

    def send_probe(self, command: Command, now: float) -> None:
        self.row.probe = (command.run, command.task, command.ticket, now + command.timeout)
        self.row.probe_at = now + self._settings.cooldown

    def publish(self, now: float) -> None:
        row, settings = self.row, self._settings
        row.hold_until = self.hold_until
        if self._alarm is not None and row.state == CLOSED:
            row.open(STOPPED if settings.reset == "manual" else OPEN, self._alarm, now)
            row.probe_at, row.normal_rate = now + settings.cooldown, self.traffic.normal_rate()
        elif self._probed is not None and row.state == OPEN:
            failed, retry = self._probed
            if failed:
                # A retry that fails again may be a bad item, so only first attempts make the wait longer.
                row.probe, row.failed_probes = None, row.failed_probes + 1
                row.failed_first_attempts += not retry
                row.probe_at = now + settings.cooldown * COOLDOWN_GROWTH ** min(row.failed_first_attempts, MOST_GROWTHS)
            else:
                row.close(now)
                self._on_close(now)
                if retry:
                    self._health.add_retry(False, now)

    def published(self) -> None:
        super().published()
        self._probed, self._hold_until = None, 0.0

    def rewind(self, now: float) -> None:
        self.traffic, self.ramp, self._health = Traffic(), None, ResourceHealth(self._settings)
        self._closed_at, self._hold_until = min(self._closed_at, now), min(self._hold_until, now + LONGEST_HOLD)

    def _on_close(self, now: float) -> None:
        row = self.row
        self._health, self._closed_at = ResourceHealth(self._settings), now
        self.ramp = Ramp(self.traffic.normal_rate() or row.normal_rate, row.outage, row.since or now, now)
