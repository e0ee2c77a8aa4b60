"""Who is calling, and what they may do."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from callsheet.errors import Refused

# Each role, with the roles that include it.
HOLDERS = {
    "viewer": frozenset({"viewer", "operator", "admin"}),
    "approver": frozenset({"approver", "operator", "admin"}),
    "operator": frozenset({"operator", "admin"}),
    "admin": frozenset({"admin"}),
}
ROLES = tuple(HOLDERS)


class Forbidden(Refused):
    """The caller lacks a role."""


@dataclass(frozen=True, slots=True)
class Principal:
    """`via` is token, session or host (the application's own login). `credential` is a token's or session's id."""

    name: str
    roles: Collection[str] = ()
    via: str = "host"
    credential: str | None = None

    def has(self, role: str) -> bool:
        return not HOLDERS[role].isdisjoint(self.roles)

    def require(self, needs: str) -> None:
        """`needs` is a role, or `user` for anyone who is signed in."""
        if needs != "user" and not self.has(needs):
            raise Forbidden(f"This needs the role '{needs}', which '{self.name}' does not have.")


@dataclass(frozen=True, slots=True)
class Caller:
    """Someone for whom operations are done. The engine's own program is no caller, and may do anything."""

    who: Principal
    users_are_listed: bool = True  # false if the host application has users of its own

    @property
    def channel(self) -> str:
        return "api" if self.who.via == "token" else "web"


def sees_every_run(caller: Caller | None) -> bool:
    """Anyone else sees only the approvals that are put before them."""
    return caller is None or caller.who.has("viewer")
