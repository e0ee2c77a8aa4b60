"""Refuses `value is None` on a traced value.

No method sees `is`, so the test would be false for every run. While a flow is traced, the user's functions that hold
such a test are followed instruction by instruction, to learn whether its operand is traced at that moment.
"""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any

from callsheet.flow.builder.misuse import Place, is_library, no_value_yet
from callsheet.flow.builder.traced import is_traced

_UNKNOWN = object()
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
_KEEPS = ("COPY", "STORE_", "JUMP", "NOP", "EXTENDED_ARG", "POP_JUMP", "NOT_TAKEN")


class _Follower:
    """Tracks the last two values that one frame put on its stack, where they can be known."""

    def __init__(self, instructions: dict[int, dis.Instruction]) -> None:
        self._instructions = instructions
        self._below: Any = _UNKNOWN
        self.top: Any = _UNKNOWN
        self._just_loaded: str | None = None

    def __call__(self, frame: FrameType, event: str, arg: Any) -> _Follower:
        if event == "opcode" and (instruction := self._instructions.get(frame.f_lasti)):
            if self._just_loaded:
                self._push(frame.f_locals.get(self._just_loaded, _UNKNOWN))
                self._just_loaded = None
            self._refuse_test(frame, instruction.opname)
            self._follow(frame, instruction)
        _report_return(frame, event, arg)
        return self

    def _refuse_test(self, frame: FrameType, op: str) -> None:
        pair = (self._below, self.top) if op == "IS_OP" else (self.top, None) if op.endswith("_NONE") else ()
        # Against a private sentinel the answer really is False for every run.
        if any(map(is_traced, pair)) and all(is_traced(v) or v is None or v is True or v is False for v in pair):
            raise no_value_yet(
                "tested with `is`",
                "Use cs.is_none(value), cs.is_not_none(value) or `==`, with cs.branch or .options(when=...).",
                Place(frame.f_code.co_filename, frame.f_lineno),
            )

    def _follow(self, frame: FrameType, instruction: dis.Instruction) -> None:
        op, argument = instruction.opname, instruction.argval
        if op == "STORE_FAST_LOAD_FAST":
            self._just_loaded = argument[1]  # its value is known only once the store has happened
        elif op.startswith(_LOADS):
            for name in argument if isinstance(argument, tuple) else (argument,):
                self._push((frame.f_globals if op == "LOAD_GLOBAL" else frame.f_locals).get(name, _UNKNOWN))
        elif op in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._push(argument)
        elif op == "LOAD_ATTR":
            self.top = _UNKNOWN if is_traced(self.top) else _attribute(self.top, argument)
        elif op == "BINARY_SUBSCR" or (op == "BINARY_OP" and instruction.argrepr == "[]"):
            self._below, self.top = _UNKNOWN, _item(self._below, self.top)
        elif not op.startswith(_KEEPS):
            self._below = self.top = _UNKNOWN

    def _push(self, value: Any) -> None:
        self._below, self.top = self.top, value


def _attribute(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name, _UNKNOWN)
    is_field = type(found) in (MemberDescriptorType, type(Place.line))  # of a class with slots, or of a named tuple
    return getattr(owner, name, _UNKNOWN) if is_field else found


def _item(container: Any, key: Any) -> Any:
    if type(container) is dict and type(key) in (str, int):
        return container.get(key, _UNKNOWN)
    if type(container) in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
        return container[key]
    return _UNKNOWN


def _report_return(frame: FrameType, event: str, arg: Any) -> Any:
    """Steps, builder forms and a traced value's operators are Python functions, so their results are seen here."""
    if event == "return" and frame.f_back and isinstance(follower := frame.f_back.f_trace, _Follower):
        follower.top = arg
    return _report_return


def _instructions_if_testing(code: CodeType) -> dict[int, dis.Instruction]:
    found: dict[int, dis.Instruction] = {}
    start = None
    for each in dis.get_instructions(code):  # an instruction is reported at its first prefix
        start = each.offset if start is None else start
        if each.opname != "EXTENDED_ARG":
            found[start], start = each, None
    return found if any(each.opname == "IS_OP" or each.opname.endswith("_NONE") for each in found.values()) else {}


@contextmanager
def refusing_identity_tests(flow_file: str) -> Iterator[None]:
    known: dict[CodeType, dict[int, dis.Instruction]] = {}

    def on_call(frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if code not in known:
            is_users = code.co_filename == flow_file or not is_library(code.co_filename)
            known[code] = _instructions_if_testing(code) if is_users else {}
        if known[code]:
            frame.f_trace = _Follower(known[code])  # Python 3.13 sends opcodes only if this is set first
            frame.f_trace_opcodes = True
            return frame.f_trace
        return _report_return if frame.f_back and isinstance(frame.f_back.f_trace, _Follower) else None

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 sends opcodes only if some frame asked before settrace
    sys.settrace(on_call)
    try:
        yield
    finally:
        if sys.gettrace() in (on_call, None):  # otherwise breakpoint() has put a debugger in charge
            sys.settrace(before)
