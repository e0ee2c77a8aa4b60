"""What the tools and graph nodes of one turn have done, and so what an error in that turn means.

A framework may catch a tool's error and go on: it tells the model, retries, or runs a handler. Its handlers are left
alone, and one rule holds instead. Work that holds an effect is never given up, by an error, by a dropped result or by
being run again. If it is, the turn halts: no model call, tool or node starts after that, and the turn has no result.

An idempotent turn may be repeated, as long as a repeat would make the same calls: none was chosen within it, by a model
or a router. The repeat clears the doubt only if each of those calls gives its own result.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, TypeGuard

from callsheet.errors import Unknown
from callsheet.executors.context import Barred, Context, NotRepeatable

_ONLY_READS = "If the agent only reads, adapt it with writes=False"
_TOOL_READS = "If a LangChain or Pydantic AI tool only reads, give it metadata={'readOnlyHint': True}"
_OTHER_CALLS = "so a retry might make other calls, under other request ids"


class PartlyDone(Unknown):
    """Its cause ended a turn in which other work may have had its effect."""


class Halted(RuntimeError):
    """Stops a framework that would go on after doubt. LangGraph does not retry this class by default."""


@dataclass(eq=False)
class Work:
    """A tool call or a graph node. One that is not an effect only reads, or only holds other work."""

    name: str
    parent: Work | None
    is_effect: bool
    key: str | None = None  # the same whenever the framework runs this very call, in any turn
    position: int = 0  # among the calls of a reply, or the nodes of a super-step
    is_routed: bool = False  # a graph came to it in this attempt, and did not begin with it
    is_stored: bool = False  # once it has finished, a pause for a person does not run it again
    is_chosen: bool = False  # a model or a router had chosen in this attempt when it began
    is_awaited: bool = False  # the turn waits for it, though the work that began it has paused
    is_doubted: bool = False  # it is, or is inside, a repeat of work that may have had its effect
    is_layer: bool = False  # it is its parent's own call, on its way through what wraps the tool
    state: Literal["running", "finished", "refused", "failed", "paused"] = "running"

    def line(self) -> Iterator[Work]:
        work: Work | None = self
        while work is not None:
            yield work
            work = work.parent


@dataclass
class Effects:
    """`is_write` is asked when an error comes, since a step may show only as it runs that it writes."""

    idempotent: bool
    is_write: Callable[[], bool | None]
    attempt: Context | None  # None in a direct call
    works: list[Work] = field(default_factory=list)
    _doubts: list[tuple[Work, BaseException]] = field(default_factory=list)
    _refusals: list[tuple[Work, BaseException]] = field(default_factory=list)
    _by_key: dict[str, Work] = field(default_factory=dict)
    _begun: frozenset[str] = frozenset()
    has_replied: bool = False  # any model or router, in this attempt

    @property
    def is_in_doubt(self) -> bool:
        """An earlier attempt may have had its effect. It has left no record of which."""
        return bool(self.attempt and self.attempt.command.in_doubt)

    @property
    def is_halted(self) -> bool:
        return bool(self._doubts)

    def require_no_doubt(self) -> None:
        if self._doubts:
            raise Halted(f"{self._doubts[0][0].name} may have had its effect, so this turn goes no further")

    def resume(self, begun: Iterable[str]) -> None:
        """Takes what `begun` gave before a pause for a person."""
        self._begun = frozenset(begun)

    def begun(self) -> list[str]:
        """The keys of the work in which an effect has finished. A pause may leave some of it to a later turn."""
        finished = (work for work in self.standing() if work.state == "finished" and self.is_write())
        return sorted(self._begun.union(above.key for work in finished for above in work.line() if above.key))

    def begin(self, name: str, parent: Work | None, *, is_effect: bool = True, key: str | None = None) -> Work:
        work = Work(name, parent, is_effect, key, is_chosen=is_effect and self.has_replied)
        work.is_doubted = bool(parent and parent.is_doubted)
        if key and (earlier := self._by_key.get(key)):
            work.is_doubted |= earlier.is_doubted or bool(self.is_write() and self._within(earlier))
            self._repeat(earlier)
        if work.is_chosen:
            self.halt_if_in_doubt(work)
        self.require_no_doubt()
        self.works.append(work)
        if key:
            self._by_key[key] = work
        return work

    @contextmanager
    def answering(self, name: str, parent: Work | None, *, is_effect: bool) -> Iterator[Callable[[Work | None], None]]:
        """Around the hooks of a call, which may carry it out themselves, or stop waiting for its tool.

        Gives a function to call with the tool's work when that begins, or with None if the call was turned down.
        """
        own = Work(f"what answered for {name}", parent, is_effect and not self.idempotent)
        own.is_stored, tools = bool(parent and parent.is_stored), []

        def hand_on(tool: Work | None) -> None:
            own.state = "refused"
            tools.append(tool)

        self.works.append(own)
        try:
            yield hand_on
            self.end(own)
        except Exception:
            hand_on(None)
            raise
        finally:
            for tool in filter(None, tools):
                self.fail(tool, TimeoutError("it was still running when its caller gave up on it"), is_definite=False)

    def halt_if_in_doubt(self, work: Work) -> None:
        """For work in which a model or a router has a say."""
        if self.is_in_doubt:
            cause = f"an earlier attempt may have had its effect, and a model or a router has a say in {work.name}"
            self.halt(f"{cause}, {_OTHER_CALLS}. {_ONLY_READS}")

    def pass_over(self, name: str) -> None:
        """The framework has answered a call without running its tool."""
        if self.is_in_doubt and not self.is_halted:
            self.halt(f"an earlier attempt may have had its effect, and this one did not run {name}")

    def halt(self, why: str) -> None:
        """Leaves the turn to a person, even if it is idempotent."""
        self._doubts.append((Work("this turn", None, False), NotRepeatable(why)))

    def doubt(self, work: Work, error: BaseException) -> None:
        """The framework has given up what `work` did before a pause."""
        self._doubts.append((work, error))

    def end(self, work: Work) -> None:
        if work.state == "running":
            work.state = "finished"

    def fail(self, work: Work, error: BaseException, *, is_definite: bool) -> None:
        if work.state != "running":
            return
        # An error does not speak for what was done inside the work that raised it, nor a tool's for its caller.
        is_definite = is_definite and not self._is_passed_on(work, error)
        work.state = "refused" if is_definite or not work.is_effect else "failed"
        if is_definite and work.name.startswith("tool ") and not work.is_layer:
            self._refusals.append((work, error))
        writes = self.is_write()
        matters = writes or (writes is None and isinstance(error, Unknown))
        # Nor does it speak for an earlier attempt.
        is_unsettled = isinstance(error, Barred) or (work.is_effect and (self.is_in_doubt or work.is_doubted))
        if work.key in self._begun or is_unsettled or (matters and self._within(work)):
            self._doubts.append((work, error))

    def _is_passed_on(self, work: Work, error: BaseException) -> bool:
        return any(why is error and work in inner.line() for inner, why in list(self._refusals))

    def pause(self, work: Work, how: str) -> None:
        """It has asked a person, and will be run again from its start."""
        work.state = "paused"
        for done in self._within(work):
            between = list(takewhile(lambda above: above is not work, done.line()))
            if (done.state == "finished" and not any(each.is_stored for each in between)) or (
                done.state == "running" and not any(each.is_awaited for each in between)
            ):
                self.discard(done, how)

    def returned(self, work: Work) -> None:
        """Its own code has finished. An error from what still runs as part of it, such as a router, undoes nothing."""
        self.works.append(Work(work.name, work, work.is_effect, is_chosen=work.is_chosen, state="finished"))

    def include(self, inner: Effects, caller: Work | None) -> None:
        """Takes in a turn of an adapted step that `caller` has called directly."""
        if inner.standing() and inner.is_write() is not False:
            is_chosen = self.has_replied or inner._has_chosen()
            self.works.append(Work("an adapted step", caller, True, is_chosen=is_chosen, state="finished"))
        self.has_replied |= inner.has_replied

    def discard(self, work: Work, how: str) -> None:
        """The framework has dropped the result of `work`, and so would do it again."""
        if self.is_write() and self._within(work):
            had = "was running" if work.state == "running" else "had finished"
            self._doubts.append((work, PartlyDone(f"{work.name} {had} when {how}. {_ONLY_READS}")))

    def start_over(self, around: Work | None, done: Iterable[Work]) -> None:
        """A failed part of `around`, in which `done` ran, is about to be tried again or replaced."""
        for work in done:
            self.discard(work, "what ran it failed, and was about to be tried again")
        if around and around.key in self._begun:
            self._doubts.append((around, PartlyDone(f"{around.name} was about to redo what it did before it asked")))

    def _repeat(self, work: Work) -> None:
        if self.idempotent and not self._has_chosen() and work.key not in self._begun:
            self._doubts = [(each, why) for each, why in self._doubts if work not in each.line() or _is_final(why)]
        else:
            self.discard(work, "it was about to be run again")

    def standing(self) -> list[Work]:
        """The innermost work that has had an effect in this attempt, or may have."""
        found = [work for work in list(self.works) if work.is_effect and work.state != "refused"]
        outer = {above for work in found if work.parent for above in work.parent.line()}
        return [work for work in found if work not in outer]

    def _within(self, work: Work) -> list[Work]:
        return [each for each in self.standing() if work in each.line()]

    def _has_chosen(self) -> bool:
        return any(work.is_chosen and work.state != "refused" for work in list(self.works))

    def failure(self, raised: Exception | None, *, is_definite: bool) -> Exception | None:
        """What the turn ends with, given its own error. None if it keeps its result."""
        if final := next((why for _, why in self._doubts if _is_final(why)), None):
            return final
        error = self._unhidden(raised, is_definite=is_definite)
        if error is None or not (standing := self.standing()):
            return error
        if self.idempotent and self.is_write() and self._has_chosen():
            cause = f"{describe(error)}. A model or a router chose that work in this turn"
            return _from(error, NotRepeatable(f"{cause}, {_OTHER_CALLS}"))
        is_its_own = len(standing) == 1 and standing[0].state in ("running", "failed") and not is_definite
        if error is not raised or is_its_own or not self.is_write():
            return error
        names = ", ".join(dict.fromkeys(work.name for work in standing))
        return _from(error, PartlyDone(f"{describe(error)}, after other work in this turn had run: {names:.500}"))

    def _unhidden(self, raised: Exception | None, *, is_definite: bool) -> Exception | None:
        """The error that halted the turn, if the framework has caught it or put a definite one in its place."""
        was_caught = raised is None or any(isinstance(each, Halted) for each in causes(raised))
        is_hidden = self.idempotent and is_definite and any(work.state == "failed" for work, _ in self._doubts)
        if not (self._doubts and (was_caught or is_hidden)):
            return raised
        work, error = self._doubts[0]
        # With nothing done in this attempt, a retry goes on from the stored state, past what earlier turns did.
        if isinstance(error, Exception) and (isinstance(error, PartlyDone) or not self.standing()):
            return error
        fix = f"If it did nothing, have it raise cs.Permanent. {_ONLY_READS}" if work.state == "failed" else _ONLY_READS
        fix += f". {_TOOL_READS}" if work.name.startswith("tool ") else ""
        return _from(error, Unknown(f"{work.name} raised {describe(error)}, and may have had its effect. {fix}"))


def _is_final(why: BaseException) -> TypeGuard[NotRepeatable]:
    return isinstance(why, NotRepeatable)


def _from(cause: BaseException, error: Unknown) -> Unknown:
    error.__cause__ = cause
    return error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and what it was raised from."""
    found = [error]
    for each in found:
        yield each
        inner = (each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()))
        found += (cause for cause in inner if cause is not None and cause not in found)


def raised_in(error: BaseException) -> list[str]:
    """The functions that the error has passed through, outermost first, each as MODULE:NAME."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return [f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" for frame in frames]
