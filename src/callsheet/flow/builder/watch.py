"""Watches a flow function while it is traced, for the Python that a traced value cannot refuse by itself."""

from __future__ import annotations

import contextlib
import cProfile
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, TypeVar

from pydantic import ValidationError

from callsheet.flow.builder.fresh import SOURCES, FreshCalls, gives_value, may_carry_value, result_of
from callsheet.flow.builder.handlers import Handlers
from callsheet.flow.builder.inspections import inspect_instruction, needs_inspection
from callsheet.flow.builder.misuse import Misuse, Place, is_callsheet, is_library, no_value_yet
from callsheet.flow.builder.operand_stack import OperandStack, Program, program_of
from callsheet.flow.builder.trace import Trace
from callsheet.flow.builder.traced import USE_FORMAT, USE_STEP, Traced, is_traced

T = TypeVar("T")

_ASIDE = ("logging", "bdb", "pdb")  # they call the user's code, but what it does then does not reach the flow
_NEW_NODE, _NEW_VALUE, _SHOWN = Trace.add.__code__, Traced.__init__.__code__, Traced.__repr__.__code__


class Watch:
    """The first refusal stands, even if the function catches it."""

    def __init__(self, flow: Place, module: str) -> None:
        self._flow = flow
        self.last_return = flow  # once `run` is over, the flow function's own
        self._package = module.partition(".")[0]
        self._refusal: Misuse | None = None
        self._fresh = FreshCalls()
        self._programs: dict[CodeType, Program | None] = {}
        self._handlers: dict[CodeType, Handlers] = {}
        self._suspected: dict[FrameType, Misuse] = {}
        self._stacks: dict[FrameType, OperandStack] = {}

    def run(self, body: Callable[[], T]) -> T:
        self._base = sys._getframe()
        tracing, profiling = sys.gettrace(), sys.getprofile()
        self._base.f_trace_opcodes = True  # Python 3.12 sends opcodes only if some frame asked before settrace
        sys.setprofile(self._on_profile)
        sys.settrace(self._on_call)
        try:
            output = body()
        except Exception:
            if not self._refusal:
                raise
        finally:
            if sys.gettrace() in (self._on_call, None):  # otherwise breakpoint() has put a debugger in charge
                sys.settrace(tracing)
            if isinstance(profiling, cProfile.Profile):  # on Python 3.11, where it is not a function
                profiling.enable()
            else:
                sys.setprofile(profiling if callable(profiling) else None)
        if self._refusal:
            raise self._refusal from None
        return output

    def _is_users(self, frame: FrameType) -> bool:
        """An installed application lies among the libraries."""
        file = frame.f_code.co_filename
        if file.startswith("<") and frame.f_code.co_name.startswith("__"):  # generated, as for a dataclass
            return False
        if file == self._flow.file or not is_library(file):
            return True
        return _package_of(frame) == self._package and not is_callsheet(file)

    def _is_aside(self, frame: FrameType) -> bool:
        return any(_package_of(each) in _ASIDE for each in self._outwards(frame))

    def _outwards(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame and frame is not self._base:
            yield frame
            frame = frame.f_back

    def _place(self, frame: FrameType) -> Place:
        return next((Place.of(each) for each in self._outwards(frame) if self._is_users(each)), self._flow)

    def _note(self, refusal: Misuse) -> Misuse:
        self._refusal = self._refusal or refusal
        return refusal

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if code.co_name == "_find_and_load":
            return self._during_import()
        if code is _NEW_NODE or code is _NEW_VALUE:
            self._look_for_handlers(frame, in_libraries=code is _NEW_NODE)
        elif code is _SHOWN and frame.f_back and self._is_users(frame.f_back) and not self._is_aside(frame):
            self._note(no_value_yet("turned into text by repr() or an f-string", USE_FORMAT, self._place(frame)))
        if not self._is_users(frame):
            return None
        if code not in self._programs:
            program = program_of(code)
            self._programs[code] = program if needs_inspection(code, program) else None
        frame.f_trace = self._on_event  # Python 3.13 sends opcodes only if this is set first
        frame.f_trace_lines = False
        if followed := self._programs[code]:
            self._stacks[frame] = OperandStack(followed, inspect_instruction)
            frame.f_trace_opcodes = True
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "opcode" and frame in self._stacks:
            try:
                self._stacks[frame].advance(frame)
            except Misuse as refusal:
                raise self._note(refusal) from None
        elif event == "exception" and (caused := _as_refusal(arg[1], self._place(frame))):
            self._note(caused)
        elif event == "return":
            self._stacks.pop(frame, None)
            if Place(frame.f_code.co_filename, frame.f_code.co_firstlineno) == self._flow:
                self.last_return = Place.of(frame)
        return self._on_event

    def _look_for_handlers(self, start: FrameType, *, in_libraries: bool) -> None:
        """It only notes what it finds, since a loop that retries on any exception would never end."""
        for frame in self._outwards(start):
            code = frame.f_code
            is_ours = is_callsheet(code.co_filename) or code is contextlib._GeneratorContextManager.__enter__.__code__
            if (is_users := self._is_users(frame)) or (in_libraries and not is_ours):
                if code not in self._handlers:
                    self._handlers[code] = Handlers(code)
                if problem := self._handlers[code].problem_at(frame.f_lasti):
                    inside = "" if is_users else f"This runs inside {_package_of(frame)}'s {code.co_qualname}(). "
                    self._note(Misuse(inside + problem, self._place(frame)))

    def _on_profile(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "return" and frame.f_back in self._stacks:
            self._stacks[frame.f_back].returned = arg
        if is_callsheet(frame.f_code.co_filename):
            return
        if event == "c_call":
            if problem := self._fresh.builtin(arg, by_user=self._is_users(frame)):
                self._blame(frame, problem, arg.__qualname__)
        elif event == "call":
            if problem := self._fresh.entered(frame):
                self._blame(frame, problem)
        elif event == "return":
            if problem := self._fresh.returned(frame, arg):
                self._blame(frame, problem)
            if (refusal := self._suspected.pop(frame, None)) and may_carry_value(result_of(frame, arg)):
                raise self._note(refusal)

    def _blame(self, frame: FrameType, problem: str, builtin: str = "") -> None:
        """A library may read the clock for its own ends, so it is judged by what it gives back to the user."""
        between = list(takewhile(lambda each: not self._is_users(each), self._outwards(frame)))
        # What an adapter has put in place of a library's function only passes the call on.
        between = [each for each in between if not each.f_code.co_qualname.startswith("intercepts.")]
        if self._is_aside(frame) or any(is_callsheet(each.f_code.co_filename) for each in between):
            return
        refusal = Misuse(f"{_name_of(between[-1]) if between else builtin}() {problem}", self._place(frame))
        if not between or _package_of(between[-1]) in SOURCES:
            raise self._note(refusal)
        if gives_value(problem):
            self._suspected[between[-1]] = refusal

    def _during_import(self) -> Any:
        """A module's own code is no part of the flow, and watching it would make a large import take seconds."""

        def resume(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "return":
                sys.settrace(self._on_call)
                sys.setprofile(self._on_profile)
            return resume

        sys.setprofile(None)
        sys.settrace(lambda *_: None)  # without any, `resume` would not be called
        return resume


def _name_of(frame: FrameType) -> str:
    code = frame.f_code
    return type(result_of(frame, None)).__name__ if code.co_name == "__init__" else code.co_qualname


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _fix_for(complaint: str) -> str:
    if "to Decimal" in complaint:
        return 'Write cs.expr("Decimal(x)", x=value).'
    if "timedelta" in complaint:
        return "Multiply in its place: value * timedelta(days=1)."
    return f"{USE_FORMAT} For `in`, use cs.contains. {USE_STEP}"


def _as_refusal(error: BaseException, place: Place) -> Misuse | None:
    """The refusal that an exception amounts to, if a traced value caused it."""
    if isinstance(error, ValidationError) and any(is_traced(detail["input"]) for detail in error.errors()):
        fix = f"Use {error.title}.model_construct(...) or a dict; it is validated when the flow runs."
        return no_value_yet("validated", fix, place)
    # Functions written in C, such as str.join, check the type without asking the value.
    if isinstance(error, TypeError) and Traced.__name__ in str(error):
        return no_value_yet(f"used here ({error})", _fix_for(str(error)), place)
    if not isinstance(error, Misuse):
        return None
    # A library that was given a traced value, such as json, is not where the fix goes.
    is_elsewhere = error.place.file != place.file and (is_library(error.place.file) or error.place.file == "<string>")
    return Misuse(error.message, place) if is_elsewhere else error
