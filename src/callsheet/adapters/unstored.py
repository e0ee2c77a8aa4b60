"""An agent's turn goes on while its run holds something that cannot be stored. This is for when it has to end."""

from __future__ import annotations

from callsheet.adapters.interface import Pause
from callsheet.adapters.turn import current_turn
from callsheet.errors import Permanent
from callsheet.flow.values import Json

_LOST = "x-lost"  # in place of a state: why there is none


def lost(why: str) -> Pause:
    """What this turn has done stands, and the next one fails. So no retry repeats this one."""
    return Pause({_LOST: why})


def if_cancelled(held: str) -> Pause | None:
    attempt = current_turn().effects.attempt
    if attempt is None or not attempt.cancel_requested:
        return None
    return lost(f"The agent was cancelled, and cannot go on without {held}, which is not stored. Start a new run.")


def require_stored(state: Json) -> None:
    if state and _LOST in state:
        raise Permanent(state[_LOST])
