"""The answers that a person can give to an approval."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Final, TypedDict, Unpack, get_args

from callsheet.core import inputs
from callsheet.engine.names import check_name, check_path
from callsheet.engine.starts import as_json
from callsheet.errors import Refused
from callsheet.flow.values import Json, digest, encode

UNEDITED: Final[Any] = object()
MAX_COMMENT = 20_000


class Details(TypedDict, total=False):
    """`round` and `seen` say what the person had before them: the answer is refused if that is out of date.

    `seen` covers the round too. An answer that gives neither is refused if it could be out of date.

    The same person's same answer to a task is ignored if it comes again with the same `id`.
    """

    comment: str | None
    round: int | None
    seen: str | None
    channel: str
    id: str | None


class Deciding(ABC):
    """Part of RunHandle."""

    __slots__ = ()

    async def approve(self, task: str, *, user: str, value: Json = UNEDITED, **details: Unpack[Details]) -> None:
        """`value` replaces what was shown. If it differs, those who have signed are asked again."""
        await self._vote("approve", task, user, details, value=value)

    async def reject(self, task: str, *, user: str, **details: Unpack[Details]) -> None:
        await self._vote("reject", task, user, details)

    async def send_back(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Runs the node or item `to` again, with the comment as its `feedback`, and then what depends on it."""
        await self._vote("send_back", task, user, details, to)

    async def jump(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Approves, and skips the nodes between the approval and `to`."""
        await self._vote("jump", task, user, details, to)

    async def transfer(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Gives `user`'s seat to another person for good."""
        await self._vote("transfer", task, user, details, to)

    async def delegate(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Asks another person for advice, with which the approval returns to `user`."""
        await self._vote("delegate", task, user, details, to)

    async def add_signer(
        self, task: str, *, user: str, to: str, position: inputs.Position = "beside", **details: Unpack[Details]
    ) -> None:
        """The added person must sign, whatever the approval's `need` says."""
        if position not in get_args(inputs.Position):
            raise Refused(f"A signer is added {' or '.join(get_args(inputs.Position))}, not {position!r}.")
        await self._vote("add_signer", task, user, details, to, position=position)

    async def reassign(self, task: str, *, user: str, holder: str, to: str, **details: Unpack[Details]) -> None:
        """Gives `holder`'s seat to another person. It is an admin's act, so `user` needs no seat."""
        await self._vote("reassign", task, user, details, to, holder=check_name(holder, "`holder`"))

    async def nudge(self, task: str, *, user: str, **details: Unpack[Details]) -> None:
        """Notifies those whose turn it is again."""
        await self._vote("nudge", task, user, details)

    async def _vote(
        self,
        action: inputs.Action,
        task: str,
        user: str,
        details: Details,
        to: str | None = None,
        value: Json = UNEDITED,
        position: inputs.Position = "beside",
        holder: str | None = None,
    ) -> None:
        if unknown := details.keys() - Details.__annotations__.keys():
            raise TypeError(f"{action}() got an unexpected keyword argument '{min(unknown)}'")
        comment = as_json(details.get("comment"), "comment")
        if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT):
            raise Refused(f"A comment is text of at most {MAX_COMMENT:,} characters.")
        edit, computed = (None, []) if value is UNEDITED else await self._edited(check_path(task), value)
        vote = inputs.Vote(
            task=check_path(task),
            user=check_name(user, "A user"),
            action=action,
            comment=comment,
            edited=value is not UNEDITED,
            value=edit,
            computed=tuple(computed),
            round=details.get("round"),
            seen=details.get("seen"),
            to=check_name(to, "`to`") if action not in ("approve", "reject", "nudge") else None,
            position=position,
            channel=check_name(details.get("channel", "python"), "A channel"),
            holder=holder,
        )
        receipt = None
        if (id := details.get("id")) is not None:
            receipt = "vote:" + digest(encode([vote.user, vote.task, action, check_name(id, "An answer's id")]))
        await self._apply(vote, receipt)

    @abstractmethod
    async def _edited(self, task: str, value: Json) -> tuple[Json, list[str]]: ...

    @abstractmethod
    async def _apply(self, given: inputs.Input, id: str | None = None) -> None: ...
