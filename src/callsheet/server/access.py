"""What a route needs of its caller. Every route takes exactly one of the rules at the end of this file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from callsheet.operations.access import Principal as Principal
from callsheet.operations.definition import definition_of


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
        principal.require(self.needs)
        return principal


def allowed(operation: object) -> Any:
    """On a route: `dependencies=[allowed(RunHandle.fork)]` refuses its caller before the body is read."""
    definition = definition_of(operation)
    assert definition is not None
    return Depends(Rule(definition.needs))


# As a parameter: `async def route(who: Operator)`.
User = Annotated[Principal, Depends(Rule("user"))]
Viewer = Annotated[Principal, Depends(Rule("viewer"))]
Approver = Annotated[Principal, Depends(Rule("approver"))]
Operator = Annotated[Principal, Depends(Rule("operator"))]

# On a route or router: `dependencies=[SIGNED]`.
SIGNED = Depends(Rule("signature"))
PUBLIC = Depends(Rule("nothing"))
