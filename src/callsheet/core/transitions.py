"""Every change of state that a task can make."""

from __future__ import annotations

from typing import Final

from callsheet.states import BLOCKED, CANCELLED, CREATED, FAILED, READY, RUNNING, SKIPPED, SUCCEEDED

TRANSITIONS: Final[dict[str, dict[str, str]]] = {
    CREATED: {"ready": READY, "skip": SKIPPED, "inherit": SUCCEEDED},
    READY: {"start": RUNNING, "hold": BLOCKED, "cancel": CANCELLED},
    RUNNING: {
        "succeed": SUCCEEDED,
        "retry": READY,
        "block": BLOCKED,
        "fail": FAILED,
        "excuse": SKIPPED,
        "cancel": CANCELLED,
    },
    BLOCKED: {"wake": RUNNING, "release": READY, "cancel": CANCELLED},
    SUCCEEDED: {"reopen": CREATED},
    SKIPPED: {"reopen": CREATED},
    FAILED: {"reopen": CREATED},
    CANCELLED: {"reopen": CREATED},
}


class IllegalTransition(Exception):
    def __init__(self, path: str, state: str, trigger: str) -> None:
        super().__init__(f"task '{path}' is {state}, which has no transition for '{trigger}'")
