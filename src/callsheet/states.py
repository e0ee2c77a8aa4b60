"""The states of tasks and runs, and the words for settling a blocked task."""

from typing import Final, Literal, TypeAlias

CREATED: Final = "CREATED"
READY: Final = "READY"
RUNNING: Final = "RUNNING"
BLOCKED: Final = "BLOCKED"
SUCCEEDED: Final = "SUCCEEDED"
FAILED: Final = "FAILED"
SKIPPED: Final = "SKIPPED"
CANCELLED: Final = "CANCELLED"

OPEN: Final = frozenset({READY, RUNNING, BLOCKED})
PASSED: Final = frozenset({SUCCEEDED, SKIPPED})
FINISHED: Final = frozenset({SUCCEEDED, SKIPPED, FAILED, CANCELLED})
RUN_STATES: Final = (RUNNING, BLOCKED, SUCCEEDED, FAILED, CANCELLED)

PARTLY_DONE: Final = "partly_done"
RESOLVABLE: Final = ("unknown", "human", PARTLY_DONE, "crashed", "missing_step", "changed_step")  # of a BLOCKED task
Resolution: TypeAlias = Literal["retry", "skip", "fail", "output"]
