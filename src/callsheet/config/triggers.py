"""The `[schedules.NAME]` and `[webhooks.NAME]` tables of callsheet.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from callsheet.config.table import ConfigError, Setting, Table

MOST_MISSED = 10_000
_NAME = r"[\w-]{1,100}"
_SCHEDULE_KEYS = ("flow", "cron", "timezone", "input", "missed", "max_missed", "grace")
_START_KEYS = ("flow", "input")
_SIGNAL_KEYS = ("signal", "data")
_WEBHOOK_KEYS = ("secret", *_START_KEYS, *_SIGNAL_KEYS, "run", "when", "max_bytes")


@dataclass(frozen=True)
class ScheduleConfig:
    """A time is missed once it is `grace` seconds old. `where` is how errors name the table."""

    name: str
    where: str
    flow: str
    cron: str
    timezone: str = "UTC"
    input: Any = None
    missed: Literal["once", "skip", "all"] = "once"
    max_missed: int = 100
    grace: float = 60.0


@dataclass(frozen=True)
class WebhookConfig:
    """Has either `flow` or `signal`. `value` is the run's input or the signal's data."""

    name: str
    where: str
    secret: Setting
    flow: str | None = None
    signal: str | None = None
    value: Any = "${body}"
    run: str | None = None
    when: str | None = None
    max_bytes: int = 2**20


def schedule_tables(tables: Table) -> dict[str, ScheduleConfig]:
    return {name: _schedule(name, tables.table(name, _SCHEDULE_KEYS)) for name in _names(tables)}


def webhook_tables(tables: Table) -> dict[str, WebhookConfig]:
    return {name: _webhook(name, tables.table(name, _WEBHOOK_KEYS)) for name in _names(tables)}


def _names(tables: Table) -> list[str]:
    for name in tables.values:
        if not re.fullmatch(_NAME, name):
            raise tables.wrong(name, "named with up to 100 letters, digits, _ and -, since run ids hold the name")
    return list(tables.values)


def _schedule(name: str, table: Table) -> ScheduleConfig:
    schedule = ScheduleConfig(
        name=name,
        where=table.where("").rstrip("."),
        flow=_text(table, "flow", "a flow's name"),
        cron=" ".join(_text(table, "cron", 'five fields, such as "0 9 * * MON-FRI"').split()),
        timezone=_optional(table, "timezone", 'a name such as "Europe/Berlin"') or ScheduleConfig.timezone,
        input=table.values.get("input"),
        missed=table.choice("missed", ("once", "skip", "all")),
        max_missed=table.count("max_missed", ScheduleConfig.max_missed),
        grace=table.duration("grace", ScheduleConfig.grace),
    )
    if "max_missed" in table.values and schedule.missed != "all":
        raise table.wrong("max_missed", 'left out unless missed = "all"')
    if schedule.max_missed > MOST_MISSED:
        raise table.wrong("max_missed", f"at most {MOST_MISSED:,}")
    if not 1 <= schedule.grace <= 86400:
        raise table.wrong("grace", 'from "1s" to "1d"')
    return schedule


def _webhook(name: str, table: Table) -> WebhookConfig:
    where, starts = table.where("").rstrip("."), "flow" in table.values
    if starts == ("signal" in table.values):
        raise ConfigError(f"{where} needs either flow (to start a run) or signal (to signal one).")
    (kind, value), (_, foreign) = (_START_KEYS, _SIGNAL_KEYS) if starts else (_SIGNAL_KEYS, _START_KEYS)
    if foreign in table.values:
        raise table.wrong(foreign, f"left out for a webhook that has a {kind}. Use {value}")
    return WebhookConfig(
        name=name,
        where=where,
        secret=table.required_setting("secret"),
        flow=_optional(table, "flow", "a flow's name"),
        signal=_optional(table, "signal", "an event's name"),
        value=table.values.get(value, WebhookConfig.value),
        run=(_optional if starts else _text)(table, "run", 'the run\'s id, such as "order-${body.order}"'),
        when=_optional(table, "when", "a condition, such as \"${body.type == 'order.paid'}\""),
        max_bytes=table.count("max_bytes", WebhookConfig.max_bytes),
    )


def _text(table: Table, key: str, wanted: str) -> str:
    value = table.values.get(key)
    if not isinstance(value, str) or not value.strip():
        raise table.wrong(key, f"set to {wanted}")
    return value.strip()


def _optional(table: Table, key: str, wanted: str) -> str | None:
    return _text(table, key, wanted) if key in table.values else None
