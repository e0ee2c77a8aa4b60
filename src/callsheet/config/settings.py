"""Text in callsheet.toml that may come from the environment, and may be secret."""

from __future__ import annotations

import os
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from callsheet.errors import Refused

CREDENTIAL_NAME = r"(?i)auth|key|token|secret|cookie|pass|sign|credential|session"


class ConfigError(Refused):
    """The configuration is wrong, or lacks something that is needed now."""


@dataclass(frozen=True, repr=False)
class Setting:
    """Text that is written in place or as `env:NAME`. A variable must be set only when the value is needed."""

    written: str
    where: str
    _last_seen: list[str] = field(default_factory=lambda: [""], init=False, compare=False)

    def __post_init__(self) -> None:
        self.peek()

    def __repr__(self) -> str:
        return f"Setting({self.written if self.variable else '***'})"

    @property
    def variable(self) -> str | None:
        return self.written.removeprefix("env:") if self.written.startswith("env:") else None

    def peek(self) -> str:
        """The value, or nothing if its variable has never been set. A step may clear the environment."""
        self._last_seen[0] = os.environ.get(self.variable, self._last_seen[0]) if self.variable else self.written
        return self._last_seen[0].strip()

    def get(self) -> str:
        if value := self.peek():
            return value
        raise ConfigError(f"{self.where} reads the environment variable {self.variable}, which is not set. Set it.")

    def url(self) -> str:
        """The value, which must be the base of an HTTP API."""
        value = self.get()
        try:
            parts = urlsplit(value)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set(value) & set("?# "):
                return value
        except ValueError:
            pass
        raise ConfigError(f"{self.where} must be an http:// or https:// URL with no query.")

    def webhook_key(self, shortest: int = 1) -> bytes:
        """The key in a Standard Webhooks secret, which must have `shortest` bytes or more."""
        written = "".join(self.get().split()).removeprefix("whsec_").rstrip("=")  # openssl wraps a long one
        with suppress(ValueError):
            if len(key := b64decode(written + "=" * (-len(written) % 4), validate=True)) >= shortest:
                return key
        least = f"at least {shortest} " if shortest > 1 else ""
        raise ConfigError(
            f"{self.where} must be whsec_ and then {least}random bytes in base64. "
            "To make one: echo whsec_$(openssl rand -base64 32)"
        )


def with_and_without_scheme(values: Iterable[Setting]) -> list[str]:
    """A server that echoes "Bearer abc" may leave the scheme out."""
    return [part for value in values for part in (value.peek(), value.peek().rpartition(" ")[2])]
