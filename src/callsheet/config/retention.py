"""The [retention] table of callsheet.toml."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from callsheet.config.table import Table
from callsheet.flow.durations import seconds


def _with_unit(written: object) -> float:
    """`succeeded = 30` is far more likely to mean days than seconds, and what is deleted cannot be brought back."""
    if not isinstance(written, str) or not written.strip()[-1:].isalpha():
        raise ValueError
    return seconds(written)


Age = Annotated[
    float, Meta(gt=0, description='a duration with its unit, such as "30d" or "12h"', extra={"parse": _with_unit})
]


class RetentionConfig(Table, frozen=True):
    """How many seconds a run is kept after it ends in each state. None is for ever."""

    succeeded: Age | None = None
    failed: Age | None = None
    cancelled: Age | None = None
    every: Age = 3600.0

    @property
    def ages(self) -> dict[str, float]:
        by_state = {"SUCCEEDED": self.succeeded, "FAILED": self.failed, "CANCELLED": self.cancelled}
        return {state: age for state, age in by_state.items() if age}
