"""The types of channel, and the `[channels.NAME]` tables of callsheet.toml."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, Self

from callsheet.config.settings import ConfigError, Setting
from callsheet.config.table import Count, Duration, Faults, Flag, NamedTable, Place, Rate, read, refuse_unknown

DEFAULT_LINK_SECONDS = 3 * 86400.0

_SECRET_KEYS = ("url", "secret", "token", "password", "callback_secret", "callback_token", "callback_aes_key")
_COMMON_KEYS = ("type", "content", "link_expires", "rate")
_PORTS = {"starttls": 587, "implicit": 465, "none": 25}


class ChannelType(NamedTuple):
    sender: str  # its module and class in `channels`
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    together: tuple[str, ...] = ()  # all or none
    options: tuple[str, ...] = ()  # those that are not text
    callback_key: str = ""  # turns on its callbacks, which its module in `server.channels` receives


CHANNEL_TYPES = {
    "wecom": ChannelType(
        "wecom:WeCom",
        ("corp_id", "agent_id", "secret"),
        ("base_url",),
        ("callback_token", "callback_aes_key"),
        callback_key="callback_token",
    ),
    "wecom_group": ChannelType("wecom:WeComGroup", ("url",)),
    "dingtalk": ChannelType(
        "dingtalk:DingTalk",
        ("client_id", "secret"),
        ("base_url",),
        ("card_template", "callback_route", "callback_secret"),
        callback_key="callback_secret",
    ),
    "dingtalk_group": ChannelType("dingtalk:DingTalkGroup", ("url",), ("secret",)),
    "feishu": ChannelType("feishu:Feishu", ("app_id", "secret"), ("base_url",)),
    "feishu_group": ChannelType("feishu:FeishuGroup", ("url",), ("secret",)),
    "slack": ChannelType("slack:Slack", ("token",), ("base_url",)),
    "slack_group": ChannelType("slack:SlackGroup", ("url",)),
    "email": ChannelType("mail:Mail", ("host", "from"), ("ca_file",), ("user", "password"), ("port", "tls")),
    "webhook": ChannelType(
        "webhook:StandardWebhook",
        ("url", "secret"),
        ("callback_secret",),
        options=("personal_links",),
        callback_key="callback_secret",
    ),
}
# One that posts to a URL reaches a group or a program. The others write to a person, at their address of that name.
PERSONAL_CHANNELS = tuple(name for name, type in CHANNEL_TYPES.items() if "url" not in type.required)


class ChannelConfig(NamedTable, frozen=True):
    """`content` says whether a notice holds what the approval shows. `rate` is notices per second."""

    names = r"[\w-]{1,64}", "with up to 64 letters, digits, - and _, since the name is part of a URL"

    type: str
    settings: dict[str, Setting]
    content: Flag
    personal_links: Flag
    link_expires: Duration = DEFAULT_LINK_SECONDS
    rate: Rate | None = None
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    port: Count | None = None

    @classmethod
    def read(cls, values: Mapping[str, Any], place: Place, **known: Any) -> Self:
        name = str(values.get("type"))
        if (type := CHANNEL_TYPES.get(name)) is None:
            raise (place / "type").must_be(f"set to one of {', '.join(CHANNEL_TYPES)}")
        texts = (*type.required, *type.optional, *type.together)
        refuse_unknown(values, (*texts, *type.options, *_COMMON_KEYS), place)
        given = dict.fromkeys(type.required) | {"content": not name.endswith("_group"), **values}
        given.setdefault("personal_links", name in PERSONAL_CHANNELS)
        if isinstance(number := given.get("agent_id"), int) and not isinstance(number, bool):
            given["agent_id"] = str(number)
        settings = {key: read(Setting, given.pop(key), place / key) for key in texts if key in given}
        return super().read(given, place, type=given.pop("type"), settings=settings)

    def faults(self, given: Collection[str]) -> Faults:
        together = CHANNEL_TYPES[self.type].together
        if some := [key for key in together if key in self]:
            yield from ((key, f"set together with {some[0]}") for key in together if key not in some)
        if self.tls == "none" and "password" in self:
            yield "tls", '"starttls" or "implicit" when there is a password, which would be sent in the clear'

    @property
    def smtp_port(self) -> int:
        return self.port or _PORTS[self.tls]

    @property
    def takes_callbacks(self) -> bool:
        return CHANNEL_TYPES[self.type].callback_key in self

    def __getitem__(self, key: str) -> str:
        return self.settings[key].get()

    def __contains__(self, key: str) -> bool:
        return key in self.settings

    def get(self, key: str) -> str | None:
        return self.settings[key].get() if key in self else None

    def base_url(self, default: str) -> str:
        return self.settings["base_url"].url().rstrip("/") if "base_url" in self else default

    def wrong(self, key: str, wanted: str) -> ConfigError:
        return (self.where / key).must_be(wanted)

    def secrets(self) -> list[str]:
        values = [self.settings[key].peek() for key in _SECRET_KEYS if key in self]
        # A robot's key is the last part of its URL, or a value in its query.
        url = self.settings["url"].peek() if "url" in self else ""
        return values + re.findall(r"(?<=[=/])[\w-]{16,}(?=&|/?$)", url)
