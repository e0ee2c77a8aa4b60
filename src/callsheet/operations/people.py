"""Users, groups and credentials, as the command line, the API and Python all manage them."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Annotated, TypeVar

from msgspec import Meta

from callsheet.config.channels import PERSONAL_CHANNELS
from callsheet.errors import Clash, NotFound, Refused, did_you_mean
from callsheet.flow.names import check_name
from callsheet.operations.access import ROLES, Caller
from callsheet.operations.definition import LARGEST, operation
from callsheet.reading.views import View
from callsheet.runtime.runtime import Runtime
from callsheet.store import people as store
from callsheet.store.dialect import Dialect
from callsheet.store.people import Credential, Person

T = TypeVar("T")

FIRST_ADMIN = "admin"
LOGIN_SECONDS = 15 * 60.0
SESSION_SECONDS = 12 * 3600.0
Lifetime = Annotated[float | None, Meta(gt=0, le=LARGEST, description="In seconds. Without it, it never expires.")]


@dataclass(frozen=True, slots=True)
class UserView(View):
    name: str
    roles: list[str]
    groups: list[str]
    addresses: dict[str, str]
    created: float


@dataclass(frozen=True, slots=True)
class TokenView(View):
    """`kind` is token, login or session. `until` is when it expires."""

    id: str
    user: str
    kind: str
    label: str
    created: float
    until: float | None


@dataclass(frozen=True, slots=True, repr=False)
class NewToken(TokenView):
    """The only time that the secret, `token`, can be seen."""

    token: str

    def link(self, base_url: str) -> str:
        """Where a login code is spent."""
        return f"{base_url.rstrip('/')}/login?code={self.token}"

    def __repr__(self) -> str:
        return f"<{self.kind} {self.id} of {self.user}>"


class People:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.caller: Caller | None = None
        self._secret: bytes | None = None
        self._original = self
        self.revision = 0  # counts this process's changes, so that its caches can drop at once

    def acting_for(self, caller: Caller) -> People:
        acting = copy(self)
        acting.caller = caller
        return acting

    @operation("admin", "GET /users", under="users")
    async def users(self) -> list[UserView]:
        return await self._runtime.transact(lambda db: [_view(db, each) for each in store.everyone(db)], write=False)

    @operation("admin")
    async def user(self, name: str) -> UserView:
        return await self._runtime.transact(lambda db: _view(db, _require(db, name)), write=False)

    @operation("admin", "PUT /users/{name}")
    async def set_user(
        self,
        name: str,
        *,
        roles: Annotated[Collection[str] | None, Meta(description=f"Any of {', '.join(ROLES)}.")] = None,
        addresses: Annotated[Mapping[str, str] | None, Meta(description="By channel.")] = None,
    ) -> UserView:
        """Adds a user, or changes what is given. An empty address removes that channel's."""
        check_name(name, "A user's name")
        _require_among(roles or (), ROLES, "A role")
        _require_among(addresses or (), PERSONAL_CHANNELS, "A channel")

        def save(db: Dialect) -> UserView:
            if store.members(db, name):
                raise Clash(f"'{name}' is a group. A user needs another name, since `approvers` takes both.")
            old = store.person(db, name) or Person(name, [], {}, self._runtime.clock())
            merged = {channel: at for channel, at in {**old.addresses, **(addresses or {})}.items() if at}
            for channel, address in merged.items():
                if (owner := store.user_at(db, channel, check_name(address, "An address"))) not in (None, name):
                    raise Clash(f"That {channel} address belongs to '{owner}'. Two users cannot share one.")
            held = old.roles if roles is None else [role for role in ROLES if role in roles]
            store.save_person(db, new := Person(name, held, merged, old.created))
            return _view(db, new)

        return await self._change(save)

    @operation("admin", "DELETE /users/{name}", status=204)
    async def remove_user(self, name: str) -> None:
        """Their tokens, sessions and memberships go too."""
        await self._change(lambda db: store.remove_person(db, _require(db, name).name))

    @operation("admin", "GET /groups", under="groups")
    async def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for group, user in await self._runtime.transact(store.all_memberships, write=False):
            groups.setdefault(group, []).append(user)
        return groups

    @operation("admin")
    async def set_group(self, name: str, members: Collection[str]) -> list[str]:
        """Replaces its members. A group exists while it has any."""
        check_name(name, "A group's name")

        def save(db: Dialect) -> list[str]:
            if store.person(db, name):
                raise Clash(f"'{name}' is a user. A group needs another name, since `approvers` takes both.")
            if not members and not store.members(db, name):
                raise NotFound(f"There is no group '{name}'.")
            store.set_members(db, name, [_require(db, member).name for member in set(members)])
            return store.members(db, name)

        return await self._change(save)

    @operation("admin", "GET /tokens", under="tokens")
    async def tokens(self) -> list[TokenView]:
        """Every credential that still works, sessions and login links included."""
        found = await self._runtime.transact(store.credentials, write=False)
        return [TokenView(c.id, c.person, c.kind, c.label, c.created, c.expires) for c in found if self._is_live(c)]

    @operation("admin", "POST /tokens", status=201)
    async def add_token(self, user: str, *, label: str = "", lifetime: Lifetime = None) -> NewToken:
        """The result is the only place where the token can be seen."""
        label = label and check_name(label, "A label")
        return await self._change(lambda db: self._issue(db, user, "token", lifetime, label))

    @operation("admin")
    async def add_login(self, user: str) -> NewToken:
        """A code that `open_session` takes once."""
        return await self._change(lambda db: self._issue(db, user, "login", LOGIN_SECONDS))

    @operation("admin", "DELETE /tokens/{id}", status=204)
    async def revoke(self, id: str) -> None:
        """Also ends the sessions that were opened with it."""
        check_name(id, "A token's id")
        if not await self._change(lambda db: store.remove_credential(db, id)):
            raise NotFound("There is no token with that id. List them with: callsheet token ls")

    async def open_session(self, secret: str, kind: str) -> NewToken | None:
        """Spends a login code, or opens a session that lasts no longer than a token. None if it is not valid."""

        def exchange(db: Dialect) -> NewToken | None:
            if (held := self._find(db, secret, kind)) is None:
                return None
            if kind == "login":
                store.remove_credential(db, held.id)
                return self._issue(db, held.person, "session", SESSION_SECONDS)
            left = SESSION_SECONDS if held.expires is None else held.expires - self._runtime.clock()
            return self._issue(db, held.person, "session", min(left, SESSION_SECONDS), parent=held.id)

        # Read first, so that guesses never take the write lock.
        return await self._change(exchange) if await self.holder(secret, kind) else None

    async def holder(self, secret: str, kind: str) -> tuple[Credential, Person] | None:
        def find(db: Dialect) -> tuple[Credential, Person] | None:
            held = self._find(db, secret, kind)
            return None if held is None else (held, _require(db, held.person))

        return await self._runtime.transact(find, write=False)

    async def add_first_admin(self) -> NewToken | None:
        """Makes the user `admin` and a token, unless someone is an admin or the name is taken."""

        def add(db: Dialect) -> NewToken | None:
            anyone = any("admin" in each.roles or each.name == FIRST_ADMIN for each in store.everyone(db))
            if anyone or store.members(db, FIRST_ADMIN):
                return None
            store.save_person(db, Person(FIRST_ADMIN, ["admin"], {}, self._runtime.clock()))
            return self._issue(db, FIRST_ADMIN, "token", None, "first start")

        return await self._change(add)

    async def signing_secret(self) -> bytes:
        """One key for every server on this database."""
        if self._secret is None:
            self._secret = await self._runtime.transact(store.signing_secret, write=True)
        return self._secret

    async def _change(self, change: Callable[[Dialect], T]) -> T:
        def locked(db: Dialect) -> T:
            store.lock(db)
            return change(db)

        try:
            return await self._runtime.transact(locked, write=True)
        finally:
            self._original.revision += 1

    def _issue(
        self, db: Dialect, user: str, kind: str, lifetime: float | None, label: str = "", parent: str | None = None
    ) -> NewToken:
        now, id, secret = self._runtime.clock(), secrets.token_hex(6), f"cs_{secrets.token_urlsafe(32)}"
        until = None if lifetime is None else now + lifetime
        store.add_credential(
            db, Credential(id, _require(db, user).name, kind, label, parent, now, until), _hash(secret)
        )
        return NewToken(id, user, kind, label, now, until, secret)

    def _find(self, db: Dialect, secret: str, kind: str) -> Credential | None:
        held = store.credential_by_hash(db, _hash(secret))
        return held if held is not None and held.kind == kind and self._is_live(held) else None

    def _is_live(self, credential: Credential) -> bool:
        return credential.expires is None or self._runtime.clock() < credential.expires


def _hash(secret: str) -> str:
    """A secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _view(db: Dialect, person: Person) -> UserView:
    return UserView(person.name, person.roles, store.groups_of(db, person.name), person.addresses, person.created)


def _require(db: Dialect, name: str) -> Person:
    if (person := store.person(db, check_name(name, "A user's name"))) is None:
        hint = did_you_mean(name, (each.name for each in store.everyone(db)))
        raise NotFound(f"There is no user '{name}'.{hint or ' Add one with: callsheet user add NAME --role ROLE'}")
    return person


def _require_among(given: Collection[str], known: Collection[str], subject: str) -> None:
    for word in given:
        if word not in known:
            raise Refused(f"{subject} is one of {', '.join(known)}, not {word!r:.80}.{did_you_mean(word[:80], known)}")
