"""Knows the calls that each run would have to make for itself: the clock, chance, sleep and threads."""

from __future__ import annotations

import inspect
import os
import random
import threading
import time
from concurrent.futures import Executor
from datetime import date
from types import BuiltinFunctionType, FrameType
from typing import Any

from pydantic import BaseModel

from callsheet.flow.builder.reach import is_users_class, reachable

_FROZEN = (
    "once, when the flow is defined, so every run would get the same value. Do it in a step, such as one with "
    "@cs.step(writes=False). If all runs should share the value, compute it outside the flow function."
)
_CLOCK = f"reads the clock {_FROZEN}"
_CHANCE = f"draws a random value {_FROZEN}"
_SLEEP = "sleeps when the flow is defined, and not in a run. Use cs.sleep."
_THREAD = (
    "hands work to another thread or process, where a step would run now and not as part of the flow. "
    "Calls that do not depend on each other already run at once: call them in turn, or use cs.map."
)

_START_THREAD = inspect.unwrap(threading.Thread.start).__code__  # the adapters wrap it, as other libraries do
SOURCES = ("random", "secrets", "uuid", "threading", "concurrent", "multiprocessing", "asyncio")
"""Modules that are called for just these purposes."""

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "clock_gettime")
_BUILTINS = {
    **{(time.__name__, f"{clock}{unit}"): _CLOCK for clock in _CLOCKS for unit in ("", "_ns")},
    (time.__name__, "sleep"): _SLEEP,
    (os.name, "urandom"): _CHANCE,
    (os.name, "getrandom"): _CHANCE,
    ("_uuid", "generate_time_safe"): _CLOCK,
}
# These read the clock only when given no time. Libraries give them one: strptime does.
_CLOCK_BY_DEFAULT = (time.strftime, time.localtime, time.gmtime, time.ctime, time.asctime)
_VALIDATING = (BaseModel.__init__.__code__, BaseModel.model_validate.__code__)


class FreshCalls:
    """Each method says what is wrong with one event of a profile function, if anything is."""

    def __init__(self) -> None:
        self._seeded: list[random.Random] = []  # inside the flow function, so they give the same values each time

    def builtin(self, function: Any, *, by_user: bool) -> str | None:
        if type(function) is not BuiltinFunctionType:
            return None
        owner, name = function.__self__, function.__name__
        if type(owner) is type and issubclass(owner, date):
            return _CLOCK if name in ("now", "utcnow", "today") else None
        if name in ("random", "getrandbits") and issubclass(type(owner), random.Random):
            return None if owner in self._seeded else _CHANCE
        if by_user and function in _CLOCK_BY_DEFAULT:
            return _CLOCK
        return _BUILTINS.get((function.__module__, name))

    def entered(self, frame: FrameType) -> str | None:
        code = frame.f_code
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is not None:
            self._seeded.append(frame.f_locals["self"])
        is_submit = code.co_name == "submit" and issubclass(type(frame.f_locals.get("self")), Executor)
        return _THREAD if is_submit or code is _START_THREAD else None

    def returned(self, frame: FrameType, result: Any) -> str | None:
        """Pydantic calls a default factory from compiled code, which gives no event for one like `datetime.now`."""
        if not any(frame.f_code is code for code in _VALIDATING):
            return None
        for model in reachable([result_of(frame, result)]):
            if issubclass(type(model), BaseModel) and hasattr(model, "__pydantic_fields_set__"):
                for name, field in type(model).model_fields.items():
                    factory = getattr(field.default_factory, "func", field.default_factory)
                    if name not in model.model_fields_set and (problem := self.builtin(factory, by_user=True)):
                        return f"fills in {type(model).__name__}.{name}, which {problem}"
        return None


def gives_value(problem: str) -> bool:
    return problem.endswith(_FROZEN)


def result_of(frame: FrameType, returned: Any) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_name == "__init__" and code.co_argcount else returned


def may_carry_value(result: Any) -> bool:
    """True of data, and of an id or a time, which has a text of its own. Not of a client or an agent."""
    kind: Any = type(result)
    is_data = issubclass(kind, int | float | list | tuple | dict | set)
    return is_data or kind.__str__ is not object.__str__ or is_users_class(kind)
