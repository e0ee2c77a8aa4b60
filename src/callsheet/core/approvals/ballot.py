"""The signatures that one level of an approval still needs."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import MAX_SIGNERS
from callsheet.flow.values import JsonObject

ANYONE = ""  # in place of a name, which is never empty
_OF_ONE_LEVEL = ("pool", "needed", "signed", "added", "delegates", "advisers", "escalated", "seats", "voided")


@dataclass
class Ballot:
    """A task stores it as JSON. `pool` is those who may give the `needed` signatures, or None for anyone."""

    level: int
    pool: list[str] | None
    needed: int
    earlier: list[str]  # whose signatures stand at other levels
    expires: float | None
    remind_at: float | None
    escalate_at: float | None
    barred: list[str] | None = None  # the starters, if they may not approve
    signed: list[str] = field(default_factory=list)
    added: dict[str, list[str]] = field(default_factory=dict)  # each one's position, and who added them
    delegates: dict[str, str] = field(default_factory=dict)  # each one's owner
    advisers: list[str] = field(default_factory=list)  # former delegates, who have answered
    escalated: list[str] = field(default_factory=list)  # each may stand in for one missing signature
    nudged_at: float | None = None
    met: list[int] = field(default_factory=list)  # the other levels that have their signatures, in that order
    seats: dict[str, JsonObject] = field(default_factory=dict)  # what a signature took, if not just a place in the pool
    voided: list[str] = field(default_factory=list)  # signed here before the last edit
    shelved: dict[str, JsonObject] = field(default_factory=dict)  # the other levels that were opened, by their number
    formerly: dict[str, list[list[Any]]] = field(default_factory=dict)  # what else each was asked: see `question`
    edited: bool | None = None  # None if it was stored when edits voided nothing, and so were not noted

    def __post_init__(self) -> None:
        if self.earlier and not self.met and self.edited is None:  # stored when levels were asked strictly in order
            self.met = list(range(self.level))

    @staticmethod
    def of(task: Task) -> Ballot:
        """A copy, which can be changed and thrown away."""
        assert task.ballot is not None
        return Ballot(**Ballot(**task.ballot).facts())

    def facts(self) -> JsonObject:
        return asdict(self)

    @property
    def is_met(self) -> bool:
        return self.needed == 0 and not self.added

    @property
    def signers(self) -> list[str]:
        """Those whose signatures stand, at any level."""
        return list(dict.fromkeys([*self.earlier, *self.signed]))

    @property
    def wake_at(self) -> float | None:
        return min(
            (time for time in (self.expires, self.remind_at, self.escalate_at) if time is not None), default=None
        )

    def asked(self) -> list[str] | None:
        """Those whose turn it is, or None if it is anyone's."""
        if self.pool is None and self.needed:
            return None
        names = dict.fromkeys([*(self.pool or ()), *self.added, *self.escalated, *self.delegates])
        return [name for name in names if self.why_not(name) is None]

    def question(self, user: str) -> list[Any]:
        """What is asked of this person, apart from the content: the level, and whom they advise, if they only do."""
        return [self.level, self.delegates.get(user)]

    def why_not(self, user: str) -> str | None:
        """Why it is not this person's turn."""
        if user in (self.barred or ()):
            return "they started the run"
        if user in self.signed:
            return "they have already signed"
        if user in self.delegates:
            return None
        first = [name for name, (position, adder) in self.added.items() if position == "before" and adder == user]
        if first:
            return f"{', '.join(first)} must sign first"
        if user in self.added:
            position, adder = self.added[user]
            is_early = position == "after" and (self.needed > 0 or adder in self.added)
            return "they sign after the others" if is_early and not self._has_seat(user) else None
        if self.pool is None and user in self.advisers and user not in self.escalated:
            return "they have given their advice"  # which, sent again, would pass for anyone's decision
        if user in self.escalated or self._is_in_pool(user):
            return None
        return "they have signed at an earlier level" if user in self.earlier else "they are not asked"

    def sign(self, user: str) -> None:
        counts = self.needed > 0 and (self._has_seat(user) or user not in self.added)
        # The escalation's target stands in for an added signer when only those are missing.
        filled = [user] if user in self.added else [] if counts else [next(iter(self.added))]
        added = {name: self.added.pop(name) for name in filled}
        if added or user in self.escalated:
            in_pool = counts if self.pool is None else user in self.pool
            self.seats[user] = {"counts": counts, "pool": in_pool, "escalated": user in self.escalated, "added": added}
        self.needed -= counts
        self._vacate(user)
        self.signed.append(user)
        self.delegates = {name: owner for name, owner in self.delegates.items() if self._is_awaited(owner)}

    def void(self) -> list[tuple[int, str]]:
        """Takes back every signature, at every level, and gives each one's level and signer."""
        others = [self._taken_down(level) for level in self.shelved]
        voided = [(each.level, name) for each in (*others, self) for name in each.signed]
        known = {name for each in others for name in each.signed}
        voided[:0] = [(self.met[0], name) for name in self.earlier if name not in known]  # stored with no shelf
        for each in (*others, self):
            each._unsign_all()
        self.shelved = {str(each.level): each._own_facts() for each in others}
        self.earlier, self.met = [], []
        return voided

    def added_by_level(self) -> dict[str, JsonObject]:
        """Everyone who was added, whether or not they have signed. It voids the signatures."""
        self.void()
        levels = self.shelved | {str(self.level): self._own_facts()}
        return {level: own["added"] for level, own in levels.items() if own["added"]}

    def follow(self, last: Ballot) -> None:
        """Takes over from the level that was open. One that has been open before gets its seats back as they were."""
        self.formerly, self.edited = last.formerly, last.edited
        self.shelved = last.shelved | {str(last.level): last._own_facts()}
        if (own := self.shelved.pop(str(self.level), None)) is None:
            return
        vars(self).update(own)
        if self.level == last.level:
            self.earlier, self.remind_at, self.escalate_at = last.earlier, last.remind_at, last.escalate_at
        elif self.pool is None or len(self.pool) >= self.needed:
            self.escalate(self.escalated)

    def transfer(self, user: str, to: str) -> None:
        self._require_unbound(to)
        self._require_newcomer(to, may_be_in_pool=self._has_spare_seat() and user not in self.added)
        if to in self.earlier:
            raise Refused(f"'{to}' has signed at an earlier level, and counts only once.")
        if user in self.added:
            self.added[to] = self.added.pop(user)
        self.added = {name: [at, to if adder == user else adder] for name, (at, adder) in self.added.items()}
        if user in self.escalated:
            self.escalated.append(to)
        if self.pool is None and to not in self.added:
            if self.needed > 1:
                raise Refused("Anyone may sign this approval, so there is no seat to transfer.")
            self.pool = [to]
        elif self.pool is not None and user in self.pool and to not in self.pool:
            self.pool.append(to)
        self._vacate(user)

    def reassign(self, holder: str, to: str) -> None:
        """A transfer on the holder's behalf, whether or not it is their turn."""
        seats = list(dict.fromkeys([*filter(self._has_seat, [*(self.pool or ()), *self.escalated]), *self.added]))
        if holder not in seats:
            raise Refused(
                f"'{holder}' has no seat at this level. Those who do: {', '.join(seats) or 'nobody by name'}."
            )
        self.transfer(holder, to)

    def escalate(self, names: list[str]) -> None:
        """Nobody stands in who is barred, or whose signature counts already."""
        self.escalated = [name for name in names if name not in (*(self.barred or ()), *self.earlier, *self.signed)]

    def delegate(self, user: str, to: str) -> None:
        self._require_newcomer(to, may_be_in_pool=self.pool is None)
        self.delegates[to] = user

    def add(self, user: str, to: str, position: str) -> None:
        if to == user:
            raise Refused(f"'{to}' is deciding it already.")
        self._require_unbound(to)
        self._require_newcomer(to, may_be_in_pool=True)
        self.added[to] = [position, user]

    def _own_facts(self) -> JsonObject:
        return {name: getattr(self, name) for name in _OF_ONE_LEVEL}

    def _taken_down(self, level: str) -> Ballot:
        return replace(self, level=int(level), **self.shelved[level])

    def _unsign_all(self) -> None:
        for user in self.signed:
            seat = self.seats.pop(user, {"counts": True, "pool": True, "escalated": False, "added": {}})
            self.needed += seat["counts"]
            self.added |= seat["added"]
            if seat["pool"] and self.pool is not None:
                self.pool.append(user)
            if seat["escalated"] and user not in self.escalated:
                self.escalated.append(user)
        self.voided, self.signed = list(dict.fromkeys([*self.voided, *self.signed])), []

    def _is_awaited(self, user: str) -> bool:
        """Whether they have yet to sign, now or when their turn comes."""
        return user not in self.signed and (user in self.added or user in self.escalated or self._is_in_pool(user))

    def _is_in_pool(self, user: str) -> bool:
        return self.needed > 0 and (self.pool is None or user in self.pool) and self._may_count(user)

    def _may_count(self, user: str) -> bool:
        """An earlier signer counts again only for a signature that nobody else who is listed could give."""
        if user not in self.earlier:
            return True
        return self.pool is not None and self.needed > len(set(self.pool).difference(self.earlier))

    def _has_seat(self, user: str) -> bool:
        """Whether they are asked by name, apart from having been added."""
        return (user in (self.pool or ()) and self._may_count(user)) or user in self.escalated

    def _has_spare_seat(self) -> bool:
        return self.pool is None or len(self.pool) > self.needed

    def _vacate(self, user: str) -> None:
        self.pool = None if self.pool is None else [name for name in self.pool if name != user]
        self.escalated = [name for name in self.escalated if name != user]
        self.delegates = {name: owner for name, owner in self.delegates.items() if owner != user}

    def _require_unbound(self, name: str) -> None:
        if any(adder == name for _, adder in self.added.values()):
            raise Refused(f"'{name}' has added signers of their own, so the two could end up waiting for each other.")

    def _require_newcomer(self, name: str, *, may_be_in_pool: bool) -> None:
        """One person counts once, so nobody may hold two seats."""
        if name in (self.barred or ()):
            raise Refused(f"'{name}' started the run, and may not approve it.")
        if name in self.signed:
            raise Refused(f"'{name}' has already signed, and counts only once.")
        seated = name in self.added or name in self.delegates or name in self.escalated
        if seated or (not may_be_in_pool and name in (self.pool or ())):
            raise Refused(f"'{name}' is asked already, and counts only once.")
        if len(self.signed) + len(self.added) + len(self.delegates) >= MAX_SIGNERS:
            raise Refused(f"A level has at most {MAX_SIGNERS:,} signers.")
