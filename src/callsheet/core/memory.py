"""Which memory a task may use."""

from __future__ import annotations

from callsheet.core import scope
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.namespaces import OWN_FLOW, namespace
from callsheet.flow.nodes import FlowBlock


def namespaces_of(run: Run, task: Task) -> dict[str, str] | None:
    """By name. The nearest declaration wins, and each is read where it was written."""
    found: dict[str, str] | None = None
    above: Task | None = task
    while above is not None:
        if above.node.memory is not None:
            found = found or {}
            for name, parts in scope.evaluate(run, above, above.node.memory).items():
                if name not in found:
                    found[name] = namespace([OWN_FLOW, _flow_name(above)] if parts == [OWN_FLOW] else parts)
        above = above.parent
    return found


def _flow_name(task: Task) -> str:
    return next(above.node.name for above in task.ancestors() if isinstance(above.node, FlowBlock))
