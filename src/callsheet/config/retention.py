"""The [retention] table of callsheet.toml."""

from __future__ import annotations

from dataclasses import dataclass, field

from callsheet.config.table import Table

_STATES = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True)
class RetentionConfig:
    """`ages` is how many seconds a run is kept after it ends, by state. A state that is not in it is kept for ever."""

    ages: dict[str, float] = field(default_factory=dict)
    every: float = 3600.0


def retention_config(top: Table) -> RetentionConfig:
    table = top.table("retention", (*_STATES, "every"))
    for key, value in table.values.items():
        # `succeeded = 30` is far more likely to mean days than seconds, and what is deleted cannot be brought back.
        if not isinstance(value, str) or not value.strip()[-1:].isalpha():
            raise table.wrong(key, 'a duration with its unit, such as "30d" or "12h"')
    ages = {state.upper(): table.duration(state, 0) for state in _STATES if state in table.values}
    return RetentionConfig(ages, table.duration("every", RetentionConfig.every))
