"""What a subtree may spend. Used only in runs whose flow has a budget.

A task with a budget keeps `spent`, which includes every reservation that has not been replaced by what its call really
used. A reservation is counted in the commit that starts its call, so a crash cannot lose it.
"""

from __future__ import annotations

import math
from dataclasses import astuple
from typing import Final

from callsheet.core.commands import Outcome
from callsheet.core.decision import Decision
from callsheet.core.demands import NOTHING, Amount, Demand, Rates, demand_of, is_unmeasured, takes_turns, widened
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import Agent, Call
from callsheet.flow.values import Json, JsonObject
from callsheet.paths import COMPENSATE
from callsheet.states import SUCCEEDED

EXHAUSTED: Final = "budget"  # waits for a person
CROWDED: Final = "limit"  # waits for calls in flight to give back what they do not use
UNPRICED: Final = "unpriced"  # waits for a worker that knows the model's price
_OVER_BUDGET = "OverBudget"  # the error of a turn that stopped itself before a model call
_UNLIMITED = 1e15  # JSON has no infinity
_MOST_UNSETTLED = 4  # of one task. An older reservation stays counted for good.


def holders(task: Task) -> list[Task]:
    """The tasks whose budgets cover this one, nearest first."""
    return [each for each in (task, *task.ancestors()) if each.node.budget]


def limits(holder: Task) -> JsonObject:
    return {**(holder.node.budget or {}), **(holder.raised or {})}


def spent(holder: Task) -> Amount:
    return Amount(*holder.spent)


class Room:
    """What the budgets of one run have left, at one moment."""

    def __init__(self, run: Run) -> None:
        self._in_flight: dict[Task, Amount] = {}
        self._promised: dict[Task, Amount] = {}
        self._turns: dict[Task, list[int | None]] = {}  # the tickets of adapted agents' turns in flight
        self._guessing: set[Task] = set()
        for task in run.live.values():
            if reserved := (task.reserved or {}).get(str(task.ticket)):
                for holder in holders(task):
                    self._in_flight[holder] = self._in_flight.get(holder, NOTHING) + Amount(*reserved[:2])
                    if takes_turns(task):
                        self._turns.setdefault(holder, []).append(task.ticket)
                    if is_unmeasured(run, task):
                        self._guessing.add(holder)

    def at_best(self, holder: Task) -> Amount:
        """If the calls in flight were to use nothing."""
        return self.now(holder) + self._in_flight.get(holder, NOTHING)

    def exhausted(self, task: Task, demand: Demand) -> list[Task]:
        """The budgets that no waiting would help."""
        return [each for each in holders(task) if each.uncosted or not demand.least.fits(self.at_best(each))]

    def grant(self, task: Task, demand: Demand) -> int | None:
        """How much of the demand's flexible part the task may have now. None if it must wait."""
        covering = holders(task)
        if demand.is_guess and self._guessing.intersection(covering):
            return None
        extra = min(demand.most_within(self.at_best(holder)) for holder in covering)
        wanted = demand.amount(extra)
        if not all((wanted + self._promised.get(each, NOTHING)).fits(self.now(each)) for each in covering):
            return None
        for holder in covering:
            self._promised[holder] = self._promised.get(holder, NOTHING) + wanted
        self._guessing.update(covering if demand.is_guess else ())
        return extra

    def remainder(self, holder: Task) -> list[Json]:
        """What no call has reserved, and the turns that may draw on it."""
        return [[min(left, _UNLIMITED) for left in self.now(holder).stored()], self._turns.get(holder, [])]

    def now(self, holder: Task) -> Amount:
        limit = limits(holder)
        return Amount(limit.get("tokens", math.inf), limit.get("cost", math.inf)) - spent(holder)


def admit(d: Decision, task: Task, inputs: bytes, rates: Rates | None) -> tuple[Demand, int] | None:
    """What to reserve for a READY task. With None it is either free to start or has been held."""
    covering = holders(task)
    if not covering or any(each.key == COMPENSATE for each in (task, *task.ancestors())):
        return None
    if isinstance(task.node, Agent) and rates is None and any("cost" in limits(holder) for holder in covering):
        detail = f"a cost budget covers it, and the worker has no price for model '{task.node.model}'"
        d.move(task, "hold", reason=UNPRICED, detail=detail)
        return None
    if (demand := demand_of(d.run, task, inputs, rates)) is None:
        return None
    room = Room(d.run)
    demand = widened(demand, task, [room.now(holder) for holder in covering])
    is_exhausted = bool(room.exhausted(task, demand))
    if not is_exhausted and (extra := room.grant(task, demand)) is not None:
        return demand, extra
    d.move(task, "hold", reason=EXHAUSTED if is_exhausted else CROWDED, demand=list(astuple(demand)))
    return None


def reserve(d: Decision, task: Task, demand: Demand, extra: int) -> None:
    amount = demand.amount(extra)
    unsettled = dict(list((task.reserved or {}).items())[1 - _MOST_UNSETTLED :])
    entry = amount.stored() if demand.input_bytes is None else [*amount.stored(), demand.input_bytes]
    d.note(task, "reserve", reserved=unsettled | {str(task.ticket): entry}, rates=list(demand.rates))
    _charge(d, task, amount)


def allowance(run: Run, task: Task, demand: Demand, extra: int) -> JsonObject:
    """For a turn that has made its reservation, so that it can hold its own model calls to its budgets."""
    room = Room(run)
    budgets = {holder.path: room.remainder(holder) for holder in holders(task)}
    return {"reserved": demand.amount(extra).stored(), "is_guess": demand.is_guess, "budgets": budgets}


def has_stopped(outcome: Outcome) -> bool:
    """Whether a turn that is safe to repeat ended because its budget had no room, which is no failure."""
    return outcome.status == "transient" and (outcome.error or {}).get("type") == _OVER_BUDGET


def settle(d: Decision, task: Task, ticket: int, outcome: Outcome) -> None:
    """Replaces an attempt's reservation by what it used, if that is known."""
    if ticket in task.billed or not holders(task):
        return
    unsettled = dict(task.reserved or {})
    reserved = unsettled.pop(str(ticket), None)
    used = _used(task, ticket, outcome)
    if used is None or (reserved is None and used == NOTHING):
        return
    if reserved is not None:
        d.note(task, "settle", reserved=unsettled)
    _charge(d, task, used - Amount(*(reserved or (0, 0.0))[:2]))
    if isinstance(task.node, Call) and outcome.usage:
        _learn(
            d,
            task,
            task.node.step.name,
            amount_used(outcome.usage),
            (reserved or [])[2:],
            is_costed="cost" in outcome.usage,
        )


def amount_used(usage: JsonObject) -> Amount:
    return Amount(usage.get("input_tokens", 0) + usage.get("output_tokens", 0), usage.get("cost", 0.0))


def _used(task: Task, ticket: int, outcome: Outcome) -> Amount | None:
    usage = outcome.usage or {}
    read, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    if not isinstance(task.node, Agent):
        # A turn that was cut off may have been in a model call that it never reported.
        was_cut_off = takes_turns(task) and (outcome.error or {}).get("type") == "Timeout"
        if was_cut_off and outcome.over and (reserved := (task.reserved or {}).get(str(ticket))):
            return amount_used(usage) + Amount(*reserved[:2])
        return amount_used(usage) if outcome.over or usage else None
    if read + written:
        return Amount(read + written, usage.get("cost", read * task.rates[0] + written * task.rates[1]))
    # A request that was refused, never sent or answered from the cache is free. Any other may have been paid for.
    return NOTHING if not usage and outcome.status in ("transient", "permanent", "succeeded") else None


def _charge(d: Decision, task: Task, amount: Amount) -> None:
    for holder in holders(task):
        d.note(holder, "spend", spent=(spent(holder) + amount).stored())


def _learn(d: Decision, task: Task, step: str, used: Amount, input_bytes: list[int], *, is_costed: bool) -> None:
    """A step says what it used only afterwards, so its next call reserves the most that one has used."""
    root = d.run.root
    known = root.appetites or {}
    tokens, cost, *measured_at = known.get(step, (0, 0.0))
    largest = [*used.at_least(Amount(tokens, cost)).stored(), *(input_bytes if used.tokens >= tokens else measured_at)]
    if largest != known.get(step):
        d.note(root, "appetite", appetites=known | {step: largest})
    for holder in holders(task) if used.tokens and not is_costed else ():
        if "cost" in limits(holder) and not holder.uncosted and step not in holder.waived:
            d.note(holder, "uncosted", uncosted=step)


def release(d: Decision) -> None:
    """Frees the held calls that can now start, and those that are held for what is no longer the reason."""
    held = [task for task in d.run.held.values() if task.reason in (EXHAUSTED, CROWDED)]
    if not held:
        return
    room = Room(d.run)
    for task in held:
        demand = Demand(*task.demand)
        if demand.is_guess and not is_unmeasured(d.run, task):
            is_free = task.reason == CROWDED or not room.exhausted(task, demand)
        elif room.exhausted(task, demand):
            is_free = task.reason == CROWDED
        else:
            is_free = task.reason == EXHAUSTED or room.grant(task, demand) is not None
        if is_free:
            d.move(task, "release")


def holder_to_raise(run: Run, named: Task | None) -> Task:
    """The task that was named, or else the one whose budget is in the way."""
    if named is not None and named.node.budget:
        return named
    room = Room(run)
    blocked = [task for task in ([named] if named else run.held.values()) if task.reason == EXHAUSTED]
    found = list(dict.fromkeys(each for task in blocked for each in room.exhausted(task, Demand(*task.demand))))
    if named is None and run.root.node.budget and (not found or run.root in found):
        return run.root
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(f"'{holder.path}'" for holder in found[:10])
        raise Refused(f"Several budgets of run {run.id} are used up: {names}. Name the task whose budget to raise.")
    subject = f"Task '{named.path}'" if named else f"The flow of run {run.id}"
    raise Refused(f"{subject} has no budget of its own. Name a task that has one.")


def raise_limits(d: Decision, holder: Task, wanted: JsonObject) -> None:
    if d.run.root.state == SUCCEEDED:
        raise Refused(f"Run {d.run.id} has succeeded, so it will spend no more.")
    subject, current = f"The budget of '{holder.path}'" if holder.path else "The run's budget", limits(holder)
    for name, limit in wanted.items():
        if name not in current:
            raise Refused(f"{subject} does not limit {name}. Raise its {' or '.join(current)}.")
        if limit < current[name]:
            raise Refused(f"{subject} is already {current[name]:,} ({name}). Give the new total, not the increase.")
    facts: JsonObject = {"raised": {**(holder.raised or {}), **wanted}}
    if holder.uncosted and "cost" in wanted:
        facts |= {"uncosted": None, "waived": [*holder.waived, holder.uncosted]}
    d.note(holder, "raise_budget", **facts)
