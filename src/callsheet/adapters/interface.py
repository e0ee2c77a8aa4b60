"""What a framework implements to become a node."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from callsheet.adapters.allowance import Allowance, OverBudget
from callsheet.adapters.effects import Effects
from callsheet.errors import Unknown
from callsheet.executors.failures import take_as_own
from callsheet.flow.values import Json

T = TypeVar("T")

EDIT_REFUSED = "edit_refused"  # in what is asked again: why


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Pause:
    """Stores `state`, and puts each item of `ask` before a person. With nothing to ask it is a checkpoint."""

    state: Json
    ask: Sequence[Json] = ()
    leads_on: bool = False  # the next turn may still act on the last approvals, so a repeat of it asks them again


@dataclass(frozen=True)
class Answer:
    """A decision on one item of `ask`. `value` is `asked`, as the approver left it."""

    approved: bool
    asked: Json
    value: Json
    by: Sequence[str] = ()
    comment: str | None = None

    @property
    def edited(self) -> bool:
        return bool(self.value != self.asked)


class Adapter(ABC):
    """The attributes are defaults for the arguments of `adapt`. `optional` names inputs that may be left out."""

    name: str | None = None
    description: str = ""
    inputs: Mapping[str, Any] = MappingProxyType({"prompt": str})
    optional: frozenset[str] = frozenset()
    returns: Any = Any
    on_reject: Literal["continue", "fail"] = "fail"  # "continue" only if a rejected call can never be made
    editable_within: str | None = None  # the part of what it asks whose fields `editable` names, if not the whole
    reports_cost = True  # with its tokens. If not, a cost budget over it needs configured prices

    @abstractmethod
    async def advance(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer]) -> Done | Pause:
        """Does one turn. `state` is that of the last Pause, or None at first, and `answers` follow its `ask`.

        Turns may run in different processes, so `state` is all that is carried from one to the next.
        """

    def objection(self, state: Json, index: int, answer: Answer) -> str | None:
        """Why an edit of `ask[index]` is of no use. Its approvers are told and asked again, before anything runs."""
        return None

    async def _watch(self, advance: Callable[[], Awaitable[T]], effects: Effects, allowance: Allowance) -> T:
        """Runs a turn, and records its effects. Nothing is known of what happens inside this one."""
        try:
            outcome = await advance()
        except OverBudget as error:
            if not effects.idempotent:
                fix = "If its turns are safe to repeat, adapt it with idempotent=True or writes=False"
                raise Unknown(f"{error}, and the turn may have had its effect. {fix}") from error
            take_as_own(error)
            raise
        if not (isinstance(outcome, Pause) and outcome.ask):
            effects.begin("its turn", None)
        return outcome
