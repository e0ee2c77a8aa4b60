"""The keys of callsheet.toml that limit calls to a resource or a model."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from callsheet.config.table import Count, Duration, Flag, Rate, Table

FailureRate = Annotated[float, Meta(gt=0, le=1, description="a number above 0, and at most 1")]


class Breaker(Table, frozen=True):
    """One resource's breaker. Times are in seconds."""

    reset: Literal["auto", "manual", "off"] = "auto"
    failure_rate: FailureRate = 0.5
    min_calls: Count = 20
    window: Duration = 10.0
    cooldown: Duration = 1.0


class GlobalBreaker(Table, frozen=True):
    enabled: Flag = True
    failure_rate: FailureRate = 0.9
    min_calls: Count = 2000  # more than one resource's first wave, which its own breaker answers
    window: Duration = 60.0


class Limits(Table, frozen=True):
    """`rate` is calls per second. `retry_budget` is retries as a share of first attempts."""

    concurrency: Count | None = None
    rate: Rate | None = None
    retry_budget: Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")] = 0.1
    breaker: Breaker = Breaker()
