"""The [telemetry] table of callsheet.toml."""

from __future__ import annotations

from dataclasses import dataclass, field

from callsheet.config.table import Setting, Table


@dataclass(frozen=True)
class TelemetryConfig:
    """`endpoint` is the base URL of an OTLP/HTTP receiver. `content` lets prompts, data and messages into spans."""

    endpoint: Setting | None = None
    headers: dict[str, Setting] = field(default_factory=dict)
    service: Setting | None = None
    content: bool = False

    def secrets(self) -> list[str]:
        return [part for value in self.headers.values() for part in (value.peek(), value.peek().rpartition(" ")[2])]


def telemetry_config(top: Table) -> TelemetryConfig:
    table = top.table("telemetry", ("endpoint", "headers", "service", "content"))
    headers = table.table("headers")
    return TelemetryConfig(
        endpoint=table.setting("endpoint"),
        headers={name: headers.required_setting(name) for name in headers.values},
        service=table.setting("service"),
        content=table.flag("content", False),
    )
