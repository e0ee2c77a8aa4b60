"""The `[schedules.NAME]` and `[webhooks.NAME]` tables of callsheet.toml."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any, Literal

from msgspec import Meta

from callsheet.config.settings import Setting
from callsheet.config.table import Count, Duration, Faults, NamedTable, text

MOST_MISSED = 10_000
_NAMES = r"[\w-]{1,100}", "with up to 100 letters, digits, _ and -, since run ids hold the name"

FlowName = Annotated[str, text("a flow's name")]
Cron = Annotated[
    str,
    Meta(extra={"parse": lambda written: " ".join(str.split(written))}),
    text('five fields, such as "0 9 * * MON-FRI"'),
]


class ScheduleConfig(NamedTable, frozen=True):
    """A time is missed once it is `grace` seconds old."""

    names = _NAMES

    flow: FlowName
    cron: Cron
    timezone: Annotated[str, text('a name such as "Europe/Berlin"')] = "UTC"
    input: Any = None
    missed: Literal["once", "skip", "all"] = "once"
    max_missed: Count = 100
    grace: Duration = 60.0

    def faults(self, given: Collection[str]) -> Faults:
        if "max_missed" in given and self.missed != "all":
            yield "max_missed", 'left out unless missed = "all"'
        if self.max_missed > MOST_MISSED:
            yield "max_missed", f"at most {MOST_MISSED:,}"
        if not 1 <= self.grace <= 86400:
            yield "grace", 'from "1s" to "1d"'


class WebhookConfig(NamedTable, frozen=True):
    """Has either `flow` or `signal`."""

    names = _NAMES

    secret: Setting
    flow: FlowName | None = None
    input: Any = "${body}"
    signal: Annotated[str, text("an event's name")] | None = None
    data: Any = "${body}"
    run: Annotated[str, text("the run's id")] | None = None
    when: Annotated[str, text("a condition, such as \"${body.type == 'order.paid'}\"")] | None = None
    max_bytes: Count = 2**20

    def faults(self, given: Collection[str]) -> Faults:
        if bool(self.flow) == bool(self.signal):
            yield "", "given either flow (to start a run) or signal (to signal one)"
        kind, own, foreign = ("flow", "input", "data") if self.flow else ("signal", "data", "input")
        if foreign in given:
            yield foreign, f"left out for a webhook that has a {kind}. Use {own}"
        if self.signal and not self.run:
            yield "run", 'set to the run\'s id, such as "order-${body.order}"'

    @property
    def value(self) -> Any:
        return self.input if self.flow else self.data
