"""The `[channels.NAME]` tables of callsheet.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from callsheet.config.table import ConfigError, Setting, Table

DEFAULT_LINK_SECONDS = 3 * 86400.0

_SECRET_KEYS = ("url", "secret", "token", "password", "callback_secret", "callback_token", "callback_aes_key")
_COMMON_KEYS = ("type", "content", "link_expires", "rate")


class _Keys(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    together: tuple[str, ...] = ()  # all or none
    other: tuple[str, ...] = ()  # not text


_TYPES = {
    "wecom": _Keys(("corp_id", "agent_id", "secret"), ("base_url",), ("callback_token", "callback_aes_key")),
    "wecom_group": _Keys(("url",)),
    "dingtalk": _Keys(("client_id", "secret"), ("base_url",), ("card_template", "callback_route", "callback_secret")),
    "dingtalk_group": _Keys(("url",), ("secret",)),
    "feishu": _Keys(("app_id", "secret"), ("base_url",)),
    "feishu_group": _Keys(("url",), ("secret",)),
    "slack": _Keys(("token",), ("base_url",)),
    "slack_group": _Keys(("url",)),
    "email": _Keys(("host", "from"), ("ca_file",), ("user", "password"), ("port", "tls")),
    "webhook": _Keys(("url", "secret"), ("callback_secret",), (), ("personal_links",)),
}


@dataclass(frozen=True)
class ChannelConfig:
    """`content` says whether a notice holds what the approval shows. `rate` is notices per second."""

    name: str
    type: str
    settings: dict[str, Setting]
    content: bool
    link_expires: float
    rate: float | None
    personal_links: bool
    tls: str
    port: int

    def __getitem__(self, key: str) -> str:
        return self.settings[key].get()

    def __contains__(self, key: str) -> bool:
        return key in self.settings

    def get(self, key: str) -> str | None:
        return self.settings[key].get() if key in self else None

    def base_url(self, default: str) -> str:
        return self.settings["base_url"].url().rstrip("/") if "base_url" in self else default

    def wrong(self, key: str, wanted: str) -> ConfigError:
        return ConfigError(f"{self.settings[key].where} must be {wanted}.")

    def secrets(self) -> list[str]:
        values = [self.settings[key].peek() for key in _SECRET_KEYS if key in self]
        # A robot's key is the last part of its URL, or a value in its query.
        url = self.settings["url"].peek() if "url" in self else ""
        return values + re.findall(r"(?<=[=/])[\w-]{16,}(?=&|/?$)", url)


def channels(tables: Table) -> dict[str, ChannelConfig]:
    for name in tables.values:
        if not re.fullmatch(r"[\w-]{1,64}", name):
            raise tables.wrong(name, "named with up to 64 letters, digits, - and _, since the name is part of a URL")
    return {name: _channel(tables, name) for name in tables.values}


def _channel(tables: Table, name: str) -> ChannelConfig:
    if "type" not in tables.table(name).values:
        raise tables.table(name).wrong("type", f"set to one of {', '.join(_TYPES)}")
    type = tables.table(name).choice("type", tuple(_TYPES))
    keys = _TYPES[type]
    table = tables.table(name, (*keys.required, *keys.optional, *keys.together, *keys.other, *_COMMON_KEYS))
    given = [key for key in (*keys.optional, *keys.together) if key in table.values]
    if (some := [key for key in keys.together if key in given]) and len(some) < len(keys.together):
        raise table.wrong(next(key for key in keys.together if key not in some), f"set together with {some[0]}")
    tls = table.choice("tls", ("starttls", "implicit", "none"))
    if tls == "none" and "password" in given:
        raise table.wrong("tls", '"starttls" or "implicit" when there is a password, which would be sent in the clear')
    return ChannelConfig(
        name=name,
        type=type,
        settings={key: _setting(table, key) for key in (*keys.required, *given)},
        content=table.flag("content", not type.endswith("_group")),
        link_expires=table.duration("link_expires", DEFAULT_LINK_SECONDS),
        rate=table.rate("rate") if "rate" in table.values else None,
        personal_links=table.flag("personal_links", type != "webhook" and not type.endswith("_group")),
        tls=tls,
        port=table.count("port", {"starttls": 587, "implicit": 465, "none": 25}[tls]),
    )


def _setting(table: Table, key: str) -> Setting:
    if key == "agent_id" and type(table.values.get(key)) is int:
        return Setting(str(table.values[key]), table.where(key))
    return table.required_setting(key)
