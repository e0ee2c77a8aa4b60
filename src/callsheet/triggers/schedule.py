"""One schedule: its times, and the run for each. No I/O."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from callsheet.config import ConfigError
from callsheet.config.triggers import ScheduleConfig
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.definition import Definition
from callsheet.flow.values import digest
from callsheet.runtime.requests import Request
from callsheet.runtime.starts import start_request
from callsheet.triggers.templates import TriggerTemplate

_FIELDS = 'five fields: minute, hour, day of month, month and day of week, such as "0 9 * * MON-FRI"'


class Schedule:
    """Times are seconds since the epoch. `version` changes with any edit to what is started, or when."""

    def __init__(self, config: ScheduleConfig, now: float) -> None:
        self.config, self.name = config, config.name
        self._zone = _zone(config)
        self._input = TriggerTemplate(config.input, f"{config.where}.input", ["schedule"])
        what = [config.flow, config.cron, config.timezone, config.input]
        self.version = digest(json.dumps(what, sort_keys=True, default=str).encode())
        # With a field for seconds, cronsim would drop its handling of clock changes.
        if len(config.cron.split()) != 5:
            raise ConfigError(f"{config.where}.cron must have {_FIELDS}.")
        try:
            if self.next_after(now) == math.inf:
                raise ConfigError(f"{config.where}.cron names a day that never comes.")
        except CronSimError as error:
            raise ConfigError(f"{config.where}.cron is not valid. {error}. It has {_FIELDS}.") from None

    def next_after(self, time: float) -> float:
        return next(self._times_after(time), math.inf)

    def due(self, settled: float, now: float) -> list[float]:
        """The times to start now, oldest first: those that are on time, and the missed ones that the rule keeps."""
        config = self.config
        missed_until = max(settled, now - config.grace)
        on_time = self._between(missed_until, now)
        wanted = {"skip": 0, "once": 0 if on_time else 1, "all": config.max_missed}[config.missed]
        return self._latest(wanted, settled, missed_until) + on_time

    def local(self, time: float) -> str:
        return datetime.fromtimestamp(time, self._zone).isoformat()

    def start(self, flow: Definition, time: float, now: float) -> Request:
        """Raises Refused if the input does not fit."""
        local = self.local(time)
        about = {"name": self.name, "time": local, "date": local[:10], "timestamp": int(time)}
        id = f"{self.name}-{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%MZ}"
        return start_request(flow, self._input.fill({"schedule": about}), id, 0, None, f"schedule:{self.name}", now)

    def check(self, flow: Definition, now: float) -> None:
        try:
            self.start(flow, self.next_after(now), now)
        except Refused as refusal:
            raise ConfigError(f"{self.config.where}: {refusal}") from None

    def _latest(self, count: int, after: float, until: float) -> list[float]:
        """Looks back over a widening span, so that a year's outage costs no more than a day's."""
        times: list[float] = []
        since, span = until, 3600.0
        while len(times) < count and since > after:
            since, span = max(after, until - span), span * 4
            times = self._between(since, until)
        return times[-count:]

    def _between(self, after: float, until: float) -> list[float]:
        return list(takewhile(lambda time: time <= until, self._times_after(after)))

    def _times_after(self, time: float) -> Iterator[float]:
        for local in CronSim(self.config.cron, datetime.fromtimestamp(time, self._zone)):
            # Asked during the second pass of a repeated hour, cronsim gives times in the first.
            if local.timestamp() > time:
                yield (time := local.timestamp())


def _zone(config: ScheduleConfig) -> ZoneInfo:
    try:
        return ZoneInfo(config.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(config.timezone, available_timezones()) or ' Use a name such as "Europe/Berlin".'
        raise ConfigError(f"{config.where}.timezone is not a time zone.{hint}") from None
