"""What belongs to this process alone, and must not be used, kept open or cleaned up by a child that it forks."""

from __future__ import annotations

import os
from collections.abc import Callable


def in_forked_child(callback: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def keep_until_death(value: object) -> None:
    """It is never finalised. A global would be, while the interpreter shuts down."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def refuse_in_forked_child(pid: int) -> None:
    if os.getpid() != pid:
        raise RuntimeError(
            f"This engine was entered in process {pid}, and its threads and connections do not survive fork(). "
            "Enter an engine in each process, after the fork."
        )


def end_forked_child(pid: int, error: BaseException | None = None) -> None:
    """Call it as a step ends. A child that came back from the step would run the parent's other steps again."""
    if os.getpid() != pid:
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))
