"""Turns on the telemetry that is asked for. With none, the committer has no observer and no library is imported."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from callsheet.config import Config
from callsheet.errors import Refused, missing_extra
from callsheet.executors.blocking import off_loop
from callsheet.executors.runner import Runner
from callsheet.process.forking import in_forked_child
from callsheet.runtime.for_steps.logs import LogKeeper
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.telemetry.observer import Observer
from callsheet.store.pool import Pool

if TYPE_CHECKING:
    from callsheet.runtime.telemetry.metrics import Metrics
    from callsheet.runtime.telemetry.otlp import Tracing

log = logging.getLogger("callsheet")

SCRAPE_PATIENCE = 1.0


class Telemetry:
    """Its methods block."""

    def __init__(self, config: Config, metrics_port: int | None = None, metrics_host: str | None = None) -> None:
        if metrics_port is not None and (type(metrics_port) is not int or not 0 <= metrics_port <= 65535):
            raise Refused(f"A metrics port is a number from 0 to 65535, not {metrics_port!r}.")
        if metrics_host is not None and (not isinstance(metrics_host, str) or not metrics_host):
            raise Refused(f"A metrics host is an address of this machine, such as 0.0.0.0, not {metrics_host!r}.")
        if metrics_host is not None and metrics_port is None:
            raise Refused("A metrics host needs a port. Add --metrics-port, or metrics_port in Python.")
        self.metrics_host = metrics_host or "127.0.0.1"
        self.metrics_port = metrics_port  # once open, the port that was bound
        self._config = config
        self._wants_metrics = metrics_port is not None
        self._parts: tuple[Committer, Pool] | None = None
        self._observer: Observer | None = None
        self._metrics: Metrics | None = None
        self._logs: LogKeeper | None = None
        self._open = ExitStack()

    def open(self, committer: Committer, runner: Runner, pool: Pool, *, runs_steps: bool) -> None:
        self._parts = committer, pool
        if runs_steps:
            self._logs = LogKeeper(runner.services, pool, self._config.redact)
            self._open.callback(self._logs.close)
        if (tracing := open_tracing(self._config)) is not None:
            self._open.callback(tracing.close)
            self._observing().consumers.append(tracing.export)
            if runs_steps:
                tracing.collect_step_spans()
                runner.on_begin = tracing.enter
        if self._wants_metrics:
            self.enable_metrics()
        if self.metrics_port is not None:
            self._serve_metrics(self.metrics_port)

    @property
    def metrics_url(self) -> str | None:
        host = f"[{self.metrics_host}]" if ":" in self.metrics_host else self.metrics_host
        return None if self.metrics_port is None else f"http://{host}:{self.metrics_port}/metrics"

    def enable_metrics(self) -> None:
        """Counts from now on, or from when the engine is entered."""
        self._wants_metrics = True
        if self._metrics is None and self._parts is not None:
            from callsheet.runtime.telemetry.metrics import Metrics

            observer = self._observing()
            self._metrics = Metrics(self._config, self._parts[1], partial(observer.catch_up, SCRAPE_PATIENCE))
            observer.consumers.append(self._metrics.count)

    def metrics_text(self) -> bytes:
        """In Prometheus's text format."""
        from prometheus_client import generate_latest

        self.enable_metrics()
        if self._metrics is None:
            raise RuntimeError("The engine is not running. Use it as: async with cs.Engine(...) as engine")
        return generate_latest(self._metrics.registry)

    async def flush_logs(self) -> None:
        if self._logs is not None and self._logs.is_behind:
            await off_loop(self._logs.flush)

    def close(self) -> None:
        """Stores the last log records, and sends the last spans."""
        self._open.close()

    def _observing(self) -> Observer:
        assert self._parts is not None
        if self._observer is None:
            committer, pool = self._parts
            self._observer = Observer(pool)
            self._open.callback(self._observer.close)
            committer.observers.append(self._observer)
        return self._observer

    def _serve_metrics(self, port: int) -> None:
        from prometheus_client import start_http_server

        assert self._metrics is not None
        try:
            server, _ = start_http_server(port, self.metrics_host, self._metrics.registry)
        except (OSError, UnicodeError) as error:
            where, cause = f"{self.metrics_host} port {port}", getattr(error, "strerror", error)
            raise Refused(f"Metrics cannot be served on {where}: {cause}. Choose another.") from None
        in_forked_child(server.socket.close)  # or a step's child that outlives this process would keep the port
        self._open.callback(server.server_close)
        self._open.callback(server.shutdown)
        self.metrics_port = server.server_port


def open_tracing(config: Config) -> Tracing | None:
    """None unless an endpoint is set. A process that only runs steps uses `collect_step_spans` and `enter`."""

    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    def for_traces(name: str) -> str:
        return variable(f"EXPORTER_OTLP_TRACES_{name}") or variable(f"EXPORTER_OTLP_{name}")

    in_file = config.telemetry.endpoint is not None
    if variable("SDK_DISABLED") == "true" or "otlp" not in (variable("TRACES_EXPORTER") or "otlp"):
        return None
    if not in_file and not for_traces("ENDPOINT"):
        return None
    # The variables may be meant for other programs, so they never keep this one from starting.
    if not in_file and for_traces("PROTOCOL") == "grpc":
        log.warning("No traces are sent: Callsheet speaks OTLP over HTTP. Set endpoint in [telemetry].")
        return None
    try:
        from callsheet.runtime.telemetry.otlp import Tracing

        return Tracing(config)
    except ValueError as error:
        log.warning("No traces are sent: %s. Correct the OTEL_ variables.", config.redact(str(error)).rstrip("."))
    except ImportError as error:
        if in_file:
            raise missing_extra("Exporting traces", "otel") from error
        log.warning("%s", missing_extra("Exporting traces", "otel"))
    return None
