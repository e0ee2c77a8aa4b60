"""From a name in `notify` to the channel that it means."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from callsheet.channels.message import Channel
from callsheet.channels.own_step import OwnStep
from callsheet.config import Config, ConfigError
from callsheet.config.channels import CHANNEL_TYPES, ChannelConfig
from callsheet.errors import did_you_mean, missing_extra
from callsheet.executors.http_client import open_client
from callsheet.executors.threads import Threads
from callsheet.flow.steps import Step

if TYPE_CHECKING:
    import httpx


class Directory:
    """`steps_of` gives the steps that this process has for a flow's name."""

    def __init__(
        self, config: Config, steps_of: Callable[[str], Mapping[str, Step[..., Any]]], threads: Threads, deps: Any
    ) -> None:
        self._config = config
        self._steps_of = steps_of
        self._threads = threads
        self._deps = deps
        self._opened: dict[str, Channel] = {}
        self._client: httpx.AsyncClient | None = None

    def find(self, flow: str, name: str) -> Channel:
        """Raises Refused if this process cannot send on it."""
        if name in self._config.channels:
            if name not in self._opened:
                self._opened[name] = self._open(self._config.channels[name])
            return self._opened[name]
        steps = self._steps_of(flow)
        if name in steps:
            return OwnStep(steps[name], self._threads, self._deps)
        raise ConfigError(
            f"Flow '{flow}' notifies '{name}', which is neither a channel nor one of its steps."
            f"{did_you_mean(name, [*self._config.channels, *steps])} Add [channels.{name}] to callsheet.toml."
        )

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    def _open(self, config: ChannelConfig) -> Channel:
        try:
            sender: Callable[..., Channel] = pkgutil.resolve_name(f"{__package__}.{CHANNEL_TYPES[config.type].sender}")
            if config.type == "email":
                return sender(config, self._threads)
            self._client = self._client or open_client()
        except ImportError:
            raise missing_extra(f"Channel '{config.name}'", "channels") from None
        return sender(config, self._client)
