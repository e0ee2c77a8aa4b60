"""Reads the plans that brought a supervisor or a planner to its result, so that memory can keep them."""

from __future__ import annotations

from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import Block
from callsheet.flow.teams import Planner, Supervisor
from callsheet.flow.values import JsonObject
from callsheet.states import PASSED, SUCCEEDED

_SHAPE = ("name", "call", "from", "after")  # not `with`, whose values belong to one goal and perhaps one customer


def accepted_plans(run: Run, reader: Task, name: str) -> list[list[JsonObject]]:
    """The tasks of each round that was carried out. Nothing, if the node was skipped or its fallback did the work."""
    blocks = (above for above in reader.ancestors() if isinstance(above.node, Block) and name in above.node.nodes)
    block = next(blocks, None)
    team = block and run.child(block, name)
    if team is None or not isinstance(team.node, Supervisor | Planner):
        raise Refused(f"No supervisor or planner is named '{name}' here.")
    if team.state not in PASSED:
        raise Refused(f"'{name}' has not finished. Add after: [{name}] to this node.")
    if team.state != SUCCEEDED or team.fell_back:
        return []
    plans = []
    for index in range(team.node.max_rounds):
        round = run.child(team, index)
        if round.decision is None or round.decision["action"] == "done":
            break
        if round.decision["action"] == "assign":
            plans.append([{key: task[key] for key in _SHAPE if task.get(key)} for task in run.output(round)["tasks"]])
    return plans
