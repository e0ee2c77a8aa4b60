"""From a request's credential to a Principal."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from fastapi import HTTPException, Request

from callsheet.errors import NotFound
from callsheet.executors.blocking import off_loop
from callsheet.flow.names import check_name
from callsheet.operations.entry import Operations
from callsheet.server.access import Principal

T = TypeVar("T")
Identity: TypeAlias = Principal | str | None
Identify: TypeAlias = Callable[[Request], Identity | Awaitable[Identity]]

CACHE_SECONDS = 1.0  # how long a change made by another process can go unseen
_READS = ("GET", "HEAD", "OPTIONS")


class Door:
    def __init__(self, engine: Operations, identify: Identify | None) -> None:
        self._engine = engine
        self._identify = identify
        self._cache: dict[tuple[str, str], asyncio.Future[Any]] = {}
        self._cached_until = 0.0
        self._revision = -1

    @property
    def knows_everyone(self) -> bool:
        """False if the host application has users of its own."""
        return self._identify is None

    async def identify(self, request: Request) -> Principal | None:
        """Asks once for each request."""
        if "callsheet.principal" not in request.scope:
            request.scope["callsheet.principal"] = await self.identify_afresh(request)
        principal: Principal | None = request.scope["callsheet.principal"]
        return principal

    async def identify_afresh(self, request: Request) -> Principal | None:
        if (token := bearer(request)).startswith("cs_"):
            return await self._cached("token", token, self._holder)
        principal = await self._ask_host(request)
        if principal is None and (session := request.cookies.get(cookie_name(request))):
            principal = await self._cached("session", session, self._holder)
        if principal is not None and request.method not in _READS:
            refuse_cross_site(request)
        return principal

    async def _ask_host(self, request: Request) -> Principal | None:
        if self._identify is None:
            return None
        found: Any = self._identify
        found = found(request) if inspect.iscoroutinefunction(found) else await off_loop(found, request)
        found = await found if inspect.isawaitable(found) else found
        if isinstance(found, Principal):
            check_name(found.name, "A user")
            return replace(found, via="host", credential=None)
        if found is not None and not isinstance(found, str):
            raise TypeError(f"identify must return a Principal, a user's name or None, not {type(found).__name__}.")
        return await self._cached("host", found, self._listed) if found else None

    async def _holder(self, kind: str, secret: str) -> Principal | None:
        if (found := await self._engine.people.holder(secret, kind)) is None:
            return None
        credential, person = found
        return Principal(person.name, frozenset(person.roles), kind, credential.id)

    async def _listed(self, kind: str, name: str) -> Principal:
        with suppress(NotFound):
            return Principal(name, frozenset((await self._engine.people.user(name)).roles))
        return Principal(name)

    async def _cached(self, kind: str, key: str, look_up: Callable[[str, str], Awaitable[T]]) -> T:
        now, revision = time.monotonic(), self._engine.people.revision
        if now >= self._cached_until or revision != self._revision:
            self._cache, self._cached_until, self._revision = {}, now + CACHE_SECONDS, revision
        if (answer := self._cache.get((kind, key))) is None:
            answer = self._cache[kind, key] = asyncio.ensure_future(look_up(kind, key))
        found: T = await asyncio.shield(answer)
        return found


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, and two servers must not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"callsheet_session_{port}" if port.isascii() and port.isdigit() else "callsheet_session"


def refuse_cross_site(request: Request) -> None:
    """SameSite is not enough: another port or subdomain is the same site. Browsers send one of these headers."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        allowed = site in ("same-origin", "none")
    else:
        allowed = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not allowed:
        raise HTTPException(403, "A page of another origin may not write with your session. Use a token instead.")
