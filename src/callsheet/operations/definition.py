"""An operation is a method, marked with who may use it and with its route if the API can be made from its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, NamedTuple, TypeVar, cast

from msgspec import Meta

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])

LARGEST = 2**31

# A parameter's Meta describes and bounds it in the API.
Time = Annotated[float | None, Meta(extra={"is_time": True})]
Limit = Annotated[int, Meta(ge=1, le=1000)]
Offset = Annotated[int, Meta(ge=0, le=LARGEST)]


class Definition(NamedTuple):
    needs: str  # see Principal.require
    route: str | None  # such as "POST /runs/{run}/cancel"
    status: int
    under: str | None  # the key of the reply that holds the result, if that is a list or a mapping
    takes_actor: bool  # as `user`, which for a caller is always their own name


def operation(
    needs: str, route: str | None = None, *, status: int = 200, under: str | None = None
) -> Callable[[Method], Method]:
    """For a method of an object that has a `caller`."""

    def define(method: Method) -> Method:
        user = inspect.signature(method).parameters.get("user")
        takes_actor = user is not None and (user.kind is user.KEYWORD_ONLY or user.default is None)

        @wraps(method)
        async def if_allowed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (caller := self.caller) is not None:
                caller.who.require(needs)
                if takes_actor:
                    kwargs["user"] = caller.who.name
            return await method(self, *args, **kwargs)

        vars(if_allowed)["definition"] = Definition(needs, route, status, under, takes_actor)
        return cast(Method, if_allowed)

    return define


def definition_of(member: object) -> Definition | None:
    return getattr(member, "definition", None)
