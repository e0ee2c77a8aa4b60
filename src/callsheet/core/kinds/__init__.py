"""What each kind of node does when it starts, when a child finishes and when its timer fires.

Work is not listed: see `attempts`. `enter` also takes up a container whose children are partly done.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from callsheet.core.kinds import approval, block, branch, loop, map, race, set, sleep, team, wait


def _never(*_: object) -> None:
    raise AssertionError("this kind of node has no such hook")


@dataclass(frozen=True, slots=True)
class Kind:
    enter: Callable[..., None]
    child_finished: Callable[..., None] = _never
    on_timer: Callable[..., None] = _never


KINDS: dict[str, Kind] = {
    "agent": Kind(team.enter, team.child_finished),
    "approval": Kind(approval.enter, on_timer=approval.on_timer),
    "block": Kind(block.enter, block.child_finished),
    "branch": Kind(branch.enter, branch.child_finished),
    "flow": Kind(block.enter, block.child_finished),
    "loop": Kind(loop.enter, loop.child_finished),
    "map": Kind(map.enter, map.child_finished),
    "planner": Kind(team.enter, team.child_finished),
    "race": Kind(race.enter, race.child_finished),
    "set": Kind(set.enter),
    "sleep": Kind(sleep.enter, on_timer=sleep.on_timer),
    "supervisor": Kind(team.enter, team.child_finished),
    "wait": Kind(wait.enter, on_timer=wait.on_timer),
}
