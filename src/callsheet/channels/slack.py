"""Slack: a channel's incoming webhook, and a bot that writes to one member."""

from __future__ import annotations

from callsheet.channels.message import Message, Throttled
from callsheet.channels.web import WebChannel
from callsheet.errors import Permanent, Transient
from callsheet.flow.values import JsonObject

_API = "https://slack.com"
_SECTION_SIZE = 3000
_PASSING = ("internal_error", "fatal_error", "service_unavailable", "request_timeout", None)


class SlackGroup(WebChannel):
    is_group = True
    limits = ((1, 1.0),)

    async def send(self, message: Message) -> None:
        response = await self.call(self.config["url"], json=_blocks(message))
        if response.text.strip() != "ok":
            raise Permanent(f"Slack answered HTTP {response.status_code}: {response.text}")


class Slack(WebChannel):
    limits = ((200, 60.0),)
    limits_per_person = ((1, 1.0),)

    async def send(self, message: Message) -> None:
        member = message.address("slack", r"[UW][A-Z0-9]+", "a member id, such as U012AB3CD")
        answer = await self.ask(
            f"{self.config.base_url(_API)}/api/chat.postMessage",
            headers={
                "Authorization": f"Bearer {self.config['token']}",
                "Content-Type": "application/json; charset=utf-8",
            },
            json={"channel": member, **_blocks(message)},
        )
        if answer.get("ok") is not True:
            error = answer.get("error")
            if error in ("ratelimited", "rate_limited"):
                raise Throttled(f"Slack error: {error}", 60.0)
            raise (Transient if error in _PASSING else Permanent)(f"Slack error: {error}")


def _blocks(message: Message) -> JsonObject:
    texts: list[JsonObject] = [
        {"type": "plain_text", "text": text, "emoji": False} for text in (message.title, message.body(_SECTION_SIZE)[0])
    ]
    if message.url:
        texts.append({"type": "mrkdwn", "text": f"<{message.url}|{message.link_label}>", "verbatim": True})
    blocks = [{"type": "section", "text": text} for text in texts]
    return {"text": message.title, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "blocks": blocks}
