"""callsheet.toml: what differs between deployments."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec import field, structs

from callsheet.config.channels import ChannelConfig
from callsheet.config.credentials import URL_PASSWORD, environment_secrets, hide, hide_recognised, hiding
from callsheet.config.file import read_toml
from callsheet.config.limits import Breaker, GlobalBreaker, Limits
from callsheet.config.mcp import McpConfig
from callsheet.config.resources import ArtifactsConfig, ModelConfig, OutputMode, Price, ResourceConfig
from callsheet.config.retention import RetentionConfig
from callsheet.config.settings import ConfigError, Setting, with_and_without_scheme
from callsheet.config.table import Flag, Place, Table, read
from callsheet.config.triggers import ScheduleConfig, WebhookConfig

__all__ = [
    "ArtifactsConfig",
    "Breaker",
    "Config",
    "ConfigError",
    "GlobalBreaker",
    "Limits",
    "ModelConfig",
    "OutputMode",
    "Price",
    "ResourceConfig",
    "hide",
]

FILE_NAME = "callsheet.toml"
DEFAULT_DATABASE = "sqlite:///.callsheet/callsheet.db"


class TelemetryConfig(Table, frozen=True):
    """`endpoint` is the base URL of an OTLP/HTTP receiver. `content` lets prompts, data and messages into spans."""

    endpoint: Setting | None = None
    headers: dict[str, Setting] = {}
    service: Setting | None = None
    content: Flag = False


class Config(Table, frozen=True):
    _db: Setting | None = field(default=None, name="db")
    _broker: Setting | None = field(default=None, name="broker")
    _deps: Setting | None = field(default=None, name="deps")
    _public_url: Setting | None = field(default=None, name="public_url")
    models: dict[str, ModelConfig] = {}
    resources: dict[str, ResourceConfig] = {}
    breaker: GlobalBreaker = GlobalBreaker()
    mcp: dict[str, McpConfig] = {}
    schedules: dict[str, ScheduleConfig] = {}
    webhooks: dict[str, WebhookConfig] = {}
    artifacts: ArtifactsConfig = ArtifactsConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
    channels: dict[str, ChannelConfig] = {}
    retention: RetentionConfig = RetentionConfig()

    @classmethod
    def load(cls, path: str | Path | None = None) -> Config:
        """Reads `path`, or else ./callsheet.toml if there is one."""
        file = Path(FILE_NAME if path is None else path)
        if path is None and not file.exists():
            return cls()
        config = cls.parse(read_toml(file), source=str(file))
        return structs.replace(config, _db=config._db and _anchored(config._db, file.absolute().parent))

    @classmethod
    def parse(cls, mapping: Mapping[str, Any], *, source: str = FILE_NAME) -> Config:
        config: Config = read(cls, mapping, Place(source))
        return config

    @property
    def db(self) -> str | None:
        return self._db.get() if self._db else None

    @property
    def broker(self) -> str | None:
        return self._broker.get() if self._broker else None

    @property
    def deps(self) -> str | None:
        return self._deps.get() if self._deps else None

    @property
    def public_url(self) -> str | None:
        """Where people and platforms reach the server."""
        return self._public_url.url().rstrip("/") if self._public_url else None

    def database(self, explicit: str | None = None) -> str:
        return explicit or os.environ.get("CALLSHEET_DB") or self.db or DEFAULT_DATABASE

    def limits(self, resource: str) -> Limits:
        """A model's resource name is `model:NAME`. A resource that is not configured has the defaults."""
        model = self.models.get(resource.removeprefix("model:")) if resource.startswith("model:") else None
        configured = model or self.resources.get(resource) or Limits()
        return Limits(configured.concurrency, configured.rate, configured.retry_budget, configured.breaker)

    def prices(self, served_name: str) -> list[Price]:
        return [model.price for model in self.models.values() if model.price and model.served_name == served_name]

    def redact(self, text: str) -> str:
        """`text` without this configuration's secrets, the environment's, or anything that looks like a credential."""
        return self.redactor()(text)

    def redactor(self, checkpoint: Callable[[], object] = lambda: None) -> Callable[[str], str]:
        """`redact` for many texts: the secrets are gathered once."""
        hidden = hiding([*self._secrets(), *environment_secrets()])
        return lambda text: hide_recognised(hidden(text), checkpoint)

    def _secrets(self) -> list[str]:
        secrets = [model.api_key.peek() for model in self.models.values() if model.api_key]
        urls = [self._db, self._broker, *(model.base_url for model in self.models.values())]
        secrets += (secret for server in self.mcp.values() for secret in server.secrets())
        secrets += (webhook.secret.peek().removeprefix("whsec_") for webhook in self.webhooks.values())
        secrets += with_and_without_scheme(self.telemetry.headers.values())
        urls.append(self.telemetry.endpoint)
        secrets += (secret for channel in self.channels.values() for secret in channel.secrets())
        for resource in self.resources.values():
            secrets += resource.credentials()
            secrets += (value.peek() for value in resource.headers.values() if value.variable)
            urls.append(resource.base_url)
        secrets += (key.peek() for key in (self.artifacts.access_key, self.artifacts.secret_key) if key)
        for url in filter(None, urls):
            secrets += (unquote(match[2] or match[4]) for match in re.finditer(URL_PASSWORD, url.peek()))
        return secrets


def _anchored(db: Setting, folder: Path) -> Setting:
    path = db.written.removeprefix("sqlite:///")
    if db.variable or "://" in path or path in ("", ":memory:"):
        return db
    return replace(db, written=f"sqlite:///{folder / os.path.expanduser(path)}")
