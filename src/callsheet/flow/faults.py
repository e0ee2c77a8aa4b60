"""What is wrong with a flow, and where."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from callsheet.errors import Refused

Where: TypeAlias = tuple[str | int, ...]
"""A place in a document, as the keys and list positions that lead to it."""

MAX_FAULTS = 100
SAVE_AS_UTF8 = "Save it as UTF-8 (in Windows PowerShell: Out-File -Encoding utf8, since > writes UTF-16)."

_PLAIN = dict(zip("：，；＝（）［］｛｝＂“”‘’\xa0\u3000", ':,;=()[]{}"""\'\'  ', strict=True))
_LOOKALIKE = re.compile(f"[{''.join(_PLAIN)}]")


def spelt(place: Where) -> str:
    """Such as `lines[0].cents`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).removeprefix(".")


@dataclass(frozen=True, slots=True)
class Fault:
    file: str | None
    line: int | None
    message: str

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class FlowError(Refused):
    """A flow that cannot run. `faults` holds each fault once, by file and line."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = sorted(dict.fromkeys(faults), key=lambda fault: (fault.file or "", fault.line or 0))
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class Malformed(ValueError):
    """One value is wrong. Whoever catches this knows where the value is."""


@dataclass(slots=True)
class Source:
    """Where a document came from. `line_of` gives None for a place that has no line of its own."""

    file: str | None = None
    line_of: Callable[[Where], int | None] = lambda where: None
    faults: list[Fault] = field(default_factory=list)
    imports_failed: bool = False
    is_cut: Callable[[Where], bool] = lambda where: False
    """Whether what YAML took for a comment there may be the rest of the text."""

    def report(self, where: Where, message: str) -> None:
        lines = (self.line_of(where[:length]) for length in range(len(where), -1, -1))
        subject = spell(where[1:] if where[:1] == ("nodes",) and len(where) > 1 else where)
        self.report_line(next(filter(None, lines), None), f"{subject}: {message}".removeprefix(": "))

    def report_line(self, line: int | None, message: str) -> None:
        """Raises FlowError once there are too many faults to be worth finding more."""
        if len(self.faults) >= MAX_FAULTS:
            self.faults[:] = dict.fromkeys(self.faults)  # a sub-flow's faults come once for each use
        if len(self.faults) >= MAX_FAULTS:
            stop = Fault(self.file, None, f"checking stopped after {MAX_FAULTS} faults. Mend these, then check again.")
            raise FlowError([*self.faults, stop])
        self.faults.append(Fault(self.file, line, message))

    def refusal(self, line: int | None, message: str) -> FlowError:
        """For a fault past which nothing can be read."""
        self.report_line(line, message)
        return FlowError(self.faults)

    def repeated_key(self, key: str | int, line: int, first: int) -> None:
        self.report_line(line, f"duplicate key '{key}', first used on line {first}. Rename or remove one.")

    def too_many_values(self, line: int, limit: int) -> FlowError:
        return self.refusal(line, f"a flow file may hold {limit:,} values. Pass data as input, or split off sub-flows.")

    def too_deep(self, line: int, limit: int) -> FlowError:
        return self.refusal(line, f"this is nested more than {limit} levels deep. Move a part into a sub-flow.")


def lookalike_fix(text: str) -> str | None:
    """What to do about the first full-width or typographic mark in text that did not parse."""
    if not (found := _LOOKALIKE.search(text)):
        return None
    mark = found.group()
    return f"Replace {mark!r} (U+{ord(mark):04X}) with the plain {_PLAIN[mark]!r}."


def bad_line(error: UnicodeDecodeError) -> int:
    return error.object.count(b"\n", 0, error.start) + 1


def spell(where: Where) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{cut(str(part))}" for part in where).removeprefix(".")


def cut(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:60]}...{text[-37:]}"
