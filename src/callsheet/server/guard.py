"""What holds for every request, before any route sees it."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import unquote

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.server.wire import Reply

MAX_BODY_BYTES = 16 * 2**20
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d+)?")
# A route may set its own value for any of these.
_HEADERS = {
    b"cache-control": b"no-store",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
    b"referrer-policy": b"same-origin",
}


class Guard:
    """With `hosts`, only those names, localhost and IP addresses are served, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None, max_body: int) -> None:
        self._app = app
        self._hosts = None if hosts is None else frozenset({"localhost", *(host.lower() for host in hosts)})
        self._max_body = max_body
        self._too_large = f"A request's body may be at most {max_body:,} bytes. Pass large data by reference."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._max_body:
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = message.get("headers", [])
                named = {name for name, _ in headers}
                message["headers"] = [*headers, *(item for item in _HEADERS.items() if item[0] not in named)]
            await send(message)

        await (self._refusal(scope) or self._app)(_with_whole_segments(scope), receive_within_limit, send_with_headers)

    def _refusal(self, scope: Scope) -> Reply[dict[str, str]] | None:
        headers = dict(scope["headers"])
        if self._hosts is not None and not _is_served(headers.get(b"host", b""), self._hosts):
            return Reply({"detail": "This server does not answer to that host name. Add it with --allow-host."}, 421)
        length = headers.get(b"content-length", b"")
        if length.isdigit() and (len(length) > 18 or int(length) > self._max_body):
            return Reply({"detail": self._too_large}, 413)
        return None


@lru_cache(maxsize=64)
def _is_served(header: bytes, names: frozenset[str]) -> bool:
    if (found := _HOST.fullmatch(header.decode("latin-1").lower())) is None:
        return False
    try:
        ipaddress.ip_address(found[1] or found[2])
    except ValueError:
        return found[2] in names
    return True


def _with_whole_segments(scope: Scope) -> Scope:
    """A run's id may hold a slash. Below /api/, %2F and %25 stay escaped until `wire.Segment` has its segment."""
    raw, api = scope.get("raw_path") or b"", f"{scope.get('root_path', '')}/api/"
    if b"%" not in raw or not scope["path"].startswith(api):
        return scope
    segments = (unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.decode("latin-1").split("/"))
    return {**scope, "path": "/".join(segments)}
