"""Which running work has been asked to stop."""

from __future__ import annotations

from callsheet.core.task import Task
from callsheet.paths import COMPENSATE


def is_called_off(task: Task) -> bool:
    """Its run was cancelled, or its race lost. Work beside a failure is not: its result is kept for a retry."""
    stop = None
    for above in (task, *task.ancestors()):
        if above.key == COMPENSATE:
            break  # it runs because of the cancel
        # A failure cancels the containers beside it too, so it is the highest that says why.
        stop = "cancel" if above.beaten or above.called_off else above.stop or stop
    return stop == "cancel"
