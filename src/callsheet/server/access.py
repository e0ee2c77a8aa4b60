"""Who is calling, and what they may do. Every route takes exactly one of the rules at the end of this file."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request

# Each role, with the roles that include it.
HOLDERS = {
    "viewer": frozenset({"viewer", "operator", "admin"}),
    "approver": frozenset({"approver", "operator", "admin"}),
    "operator": frozenset({"operator", "admin"}),
    "admin": frozenset({"admin"}),
}


@dataclass(frozen=True, slots=True)
class Principal:
    """`via` is token, session or host (the application's own login). `credential` is a token's or session's id."""

    name: str
    roles: Collection[str] = ()
    via: str = "host"
    credential: str | None = None

    def has(self, role: str) -> bool:
        return not HOLDERS[role].isdisjoint(self.roles)


@dataclass(frozen=True)
class Rule:
    """`needs` is a role, `user` (anyone signed in), `signature` (the route checks its own proof) or `nothing`."""

    needs: str

    async def __call__(self, request: Request) -> Principal | None:
        if self.needs in ("signature", "nothing"):
            return None
        principal: Principal | None = await request.app.state.door.identify(request)
        if principal is None:
            raise HTTPException(
                401,
                "Sign in, or send the header 'Authorization: Bearer TOKEN'. To make one: callsheet token add USER",
                {"WWW-Authenticate": "Bearer"},
            )
        if self.needs != "user" and not principal.has(self.needs):
            raise HTTPException(403, f"This needs the role '{self.needs}', which '{principal.name}' does not have.")
        return principal


# As a parameter: `async def route(who: Operator)`.
User = Annotated[Principal, Depends(Rule("user"))]
Viewer = Annotated[Principal, Depends(Rule("viewer"))]
Approver = Annotated[Principal, Depends(Rule("approver"))]
Operator = Annotated[Principal, Depends(Rule("operator"))]
Admin = Annotated[Principal, Depends(Rule("admin"))]

# On a route or router: `dependencies=[SIGNED]`.
SIGNED = Depends(Rule("signature"))
PUBLIC = Depends(Rule("nothing"))
