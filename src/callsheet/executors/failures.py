"""From an exception to an Outcome: what it says about the effect, and the user's own traceback."""

from __future__ import annotations

import asyncio
import os
import signal
import traceback
from collections.abc import Callable, Iterator

from callsheet import errors
from callsheet.core.commands import Outcome, Status
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.direct_calls import is_of_a_callee, vouch_for

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 20_000

_OURS = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (errors, asyncio))
_DEMO = f"{_OURS[0]}demo{os.sep}"
# By name, since each client library has classes of its own and none of them is imported here.
_LOST_CONTACT = (
    *("Timeout", "Connection", "Disconnect", "Network", "Transport", "ProtocolError", "IncompleteRead"),
    *("ChunkedEncoding", "ClientPayload", "OperationalError", "CancelledError", "SSLEOF", "DeadlineExceeded"),
)
_INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)  # a child's status, and the same through a shell
_OF_A_CALLEE = " (This comes from a step that was called directly. Its caller may have had an effect before that.)"


def outcome_of(error: BaseException, redact: Callable[[str], str], *, is_write: bool = True) -> Outcome:
    chain = list(_causes(error))
    explicit = next((cause for cause in _causes(error, handled=False) if _explicit_status(cause)), None)
    status = _explicit_status(explicit) or ("unknown" if any(map(_leaves_doubt, chain)) else "error")
    if any(isinstance(hidden, Unknown) for hidden in _hidden_by(explicit)):
        status = "unknown"
    message = _message(error)
    if is_write and status in ("permanent", "transient") and _speaks_for_a_callee(error):
        status, message = "error" if status == "permanent" else "unknown", message + _OF_A_CALLEE
    described = {"type": type(error).__name__, "message": redact(message)[:MAX_MESSAGE]}
    if text := _users_traceback(error):
        described["traceback"] = redact(text)[-MAX_TRACEBACK:]
    return Outcome(status, error=described, retry_after=_retry_after(explicit))


def take_as_own(error: BaseException) -> None:
    """For a caller that is known to have had no effect, so that what a step it called has said holds for it too."""
    for cause in _causes(error, handled=False):
        vouch_for(cause)


def _speaks_for_a_callee(error: BaseException) -> bool:
    for cause in _causes(error, handled=False):
        if is_of_a_callee(cause):
            return True
        if _explicit_status(cause):
            break
    return False


def without_credentials(outcome: Outcome, redact: Callable[[str], str]) -> Outcome:
    """For every outcome, raised or returned. Whoever shortens a text masks it first, or a cut could split a secret."""
    if outcome.error is not None:
        outcome.error |= {
            part: redact(outcome.error[part]) for part in ("message", "traceback") if part in outcome.error
        }
    return outcome


def _causes(error: BaseException, *, handled: bool = True) -> Iterator[BaseException]:
    """Outermost first.

    Without `handled`, only what the error was raised *from*: a step that caught a Transient, or had one among
    several errors, has gone on to do other things, so that Transient no longer says that nothing happened.
    """
    queue, seen = [error], {id(error)}
    for cause in queue:
        yield cause
        grouped = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        for inner in (cause.__cause__, *((cause.__context__, *grouped) if handled else ())):
            if inner is not None and id(inner) not in seen:
                seen.add(id(inner))
                queue.append(inner)


def _hidden_by(error: BaseException | None) -> Iterator[BaseException]:
    """What was on its way when this was raised, as in a `finally`. Only `raise ... from` speaks for those."""
    seen = set()
    while error is not None and not error.__suppress_context__ and id(error := error.__context__) not in seen:
        seen.add(id(error))
        if error is not None:
            yield error


def _explicit_status(error: BaseException | None) -> Status | None:
    if isinstance(error, Permanent):
        return "permanent"
    if isinstance(error, Transient):
        return "transient"
    return "unknown" if isinstance(error, Unknown) else None


def _leaves_doubt(error: BaseException) -> bool:
    if isinstance(error, Unknown) or any(
        word in kind.__name__ for kind in type(error).__mro__ for word in _LOST_CONTACT
    ):
        return True
    status = _attribute(error, "returncode")
    if isinstance(error, KeyboardInterrupt) or (type(status) is int and status in _INTERRUPTED):
        return True  # a child may die of Ctrl-C before an application has begun to leave its engine
    holders = (error, _attribute(error, "response"))
    codes = (_attribute(holder, name) for holder in holders for name in ("status_code", "status", "code"))
    return any(isinstance(code, int) and 500 <= code < 600 for code in codes)


def _attribute(holder: object, name: str) -> object:
    try:
        return getattr(holder, name)
    except Exception:  # a library's property may raise anything, and the attempt must still be reported
        return None


def _retry_after(error: BaseException | None) -> float | None:
    try:
        return max(0.0, float(getattr(error, "retry_after", None) or 0.0))
    except (TypeError, ValueError):
        return None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(the exception could not be printed)"


def _users_traceback(error: BaseException) -> str | None:
    summary = traceback.TracebackException.from_exception(error)
    frames = [
        frame for frame in summary.stack if not frame.filename.startswith(_OURS) or frame.filename.startswith(_DEMO)
    ]
    if not frames:
        return None
    summary.stack = traceback.StackSummary.from_list(frames)
    return "".join(summary.format())
