"""The running turn of a framework's agent or graph, as seen from any code below it, such as a nested agent's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

from callsheet.adapters.allowance import Allowance
from callsheet.adapters.effects import Effects, PartlyDone, Work, causes
from callsheet.adapters.hook_errors import is_of_a_hook
from callsheet.adapters.interface import Adapter
from callsheet.adapters.model_calls import definite, starters_context
from callsheet.adapters.request_ids import RequestIds
from callsheet.adapters.watches import watch_frameworks
from callsheet.errors import Transient
from callsheet.executors.context import Context
from callsheet.executors.failures import outcome_of, take_as_own
from callsheet.flow.values import Json

T = TypeVar("T")

_turn: ContextVar[Turn] = ContextVar("callsheet.turn")
_work: ContextVar[Work | None] = ContextVar("callsheet.work", default=None)
_starter: ContextVar[Turn | None] = ContextVar("callsheet.starter", default=None)  # of a thread, which may outlive it
_HOSTED = "a hosted tool"


class Framework(Adapter):
    """An adapter that tells its turn of every tool, node and model call."""

    async def _watch(self, advance: Callable[[], Awaitable[T]], effects: Effects, allowance: Allowance) -> T:
        return await Turn(effects, allowance).run(advance)


class Turn:
    def __init__(self, effects: Effects, allowance: Allowance) -> None:
        self.effects = effects
        self.allowance = allowance
        self.outer_work: Callable[[], Work | None] = lambda: None  # for a framework that has only callbacks
        self.callbacks: tuple[Any, ...] = ()  # and those
        self._outer = running_turn() if effects.attempt is None else None  # whose work has called it directly
        self._caller = self._outer.work if self._outer else None
        self.approved: dict[tuple[str | None, ...], Json] = {}  # the arguments that were shown, by their call
        self.has_unread_writes = False  # the reply that it goes on with had led to some, before it stopped for a person
        self.is_over = False
        self.started_with: str | None = None  # the user's code for the start of a run, which a retry would run again
        self._errors_of_reads: list[BaseException] = []
        self.request_ids = RequestIds(effects.works)
        if effects.attempt is not None:
            effects.attempt.own_id = lambda id: self.request_ids.of(_turn.get(self).own_work, id)

    async def run(self, advance: Callable[[], Awaitable[T]]) -> T:
        watch_frameworks()
        turn, work = _turn.set(self), _work.set(None)
        try:
            outcome = await advance()
        except Exception as error:
            if (meant := self._unless_started(self._meaning(error))) is None or meant is error:
                raise
        else:
            if (meant := self._unless_started(self._meaning(None))) is None:
                return outcome
        finally:
            self.is_over = True
            _work.reset(work)
            _turn.reset(turn)
            if self._outer:
                self._outer.effects.include(self.effects, self._caller)
        cause = meant.__cause__ or meant  # whose traceback is the one to show
        raise meant.with_traceback(cause.__traceback__) from cause.__cause__

    def _unless_started(self, meant: Exception | None) -> Exception | None:
        if meant is None or not self.started_with or outcome_of(meant, str).status != "transient":
            return meant
        fix = "If that is safe, and so is each tool, adapt the agent with idempotent=True"
        doubt = PartlyDone(f"{meant}. A retry would run {self.started_with} again. {fix}")
        doubt.__cause__ = meant
        return doubt

    def _meaning(self, raised: Exception | None) -> Exception | None:
        effects = self.effects
        if self.allowance.refusal is not None and not effects.is_halted:
            raised = self.allowance.refusal  # also if the framework has caught it
            take_as_own(raised)  # the work that it cut short still stands
        meant = effects.failure(raised, is_definite=raised is not None and _is_definite(raised))
        if isinstance(meant, PartlyDone) and effects.idempotent and raised and raised is self.allowance.refusal:
            return raised  # the turn waits for its budget, and is then repeated
        if meant is None or effects.standing():
            return meant
        if (
            effects.is_write()
            and is_of_a_hook(meant)
            and not any(map(self._errors_of_reads.__contains__, causes(meant)))
        ):
            return meant
        harmless = definite(meant)
        return meant if effects.idempotent and not isinstance(harmless, Transient) else harmless

    @property
    def work(self) -> Work | None:
        """The tool call or node that the caller is in."""
        return self.innermost(self.outer_work())

    def innermost(self, work: Work | None) -> Work | None:
        """Of `work`, which callbacks have told of, and the call that an agent's tool is running."""
        own = _work.get()
        return work if own is None or (work and own in work.line()) else own

    @property
    def own_work(self) -> Work | None:
        """`work`, in the attempt's own turn. An adapted step that is called directly is part of its caller."""
        if self._outer is None:
            return self.work
        return self._caller if self._outer.effects.attempt else self._outer.own_work

    def adopt_thread(self, caller: Work | None, attempt: Context | None) -> None:
        """Makes what the calling thread does part of `caller`, for as long as the turn lasts."""
        _starter.set(self)
        _work.set(caller)
        starters_context.set(attempt)

    def note_start(self, code: str | None) -> None:
        if self.effects.is_write() and not self.effects.idempotent:
            self.started_with = self.started_with or code

    def require_going_on(self) -> None:
        self.effects.require_no_doubt()
        if self.allowance.refusal is not None:
            raise self.allowance.refusal

    def begin(self, name: str, parent: Work | None, *, is_effect: bool = True, key: str | None = None) -> Work:
        if self.allowance.refusal is not None:
            raise self.allowance.refusal
        return self.effects.begin(name, parent, is_effect=is_effect, key=key)

    def require_may_ask(self, within: Work | None) -> None:
        """`within` is the tool or subgraph that asks a model, and so acts on the reply before that is stored."""
        if self._outer:
            self._outer.require_may_ask(self._caller)
        if within is not None:
            self.effects.halt_if_in_doubt(within)
        self.require_going_on()

    def fail(self, work: Work, error: BaseException, *, is_refusal: bool = False) -> None:
        """`is_refusal` marks the framework's own way to say that a call did nothing.

        Work that the budget cut short still stands: that error says nothing of what the work had done.
        """
        if not work.is_effect and work.name.startswith("tool "):
            self._errors_of_reads.append(error)
        if self.allowance.refusal is None or error is not self.allowance.refusal:
            self.effects.fail(work, error, is_definite=is_refusal or _is_definite(error))

    def fail_hook(self, name: str, error: BaseException, *, is_chosen: bool) -> None:
        """The user's code around a tool or a model has raised `error`, which the framework may be about to catch."""
        if self.effects.is_write() and not self.effects.is_halted and is_of_a_hook(error):
            hook = self.effects.begin(name, self.work)
            hook.is_chosen &= is_chosen
            self.fail(hook, error)

    @contextmanager
    def doing(
        self, name: str, is_refusal: Callable[[BaseException], bool], *, is_effect: bool = True, key: str | None = None
    ) -> Iterator[Work]:
        token = _work.set(work := self.begin(name, self.work, is_effect=is_effect, key=key))
        try:
            yield work
        except BaseException as error:
            self.fail(work, error, is_refusal=is_refusal(error))
            raise
        finally:
            self.effects.end(work)
            _work.reset(token)

    async def request(self, *, has_hosted_tools: bool) -> ModelRequest:
        """Call it just before a model is asked. The provider runs hosted tools itself, inside the request."""
        self.require_may_ask(self.work)
        await self.allowance.admit(call := object())
        try:
            return ModelRequest(self, call, self.begin(_HOSTED, self.work, is_effect=has_hosted_tools))
        except Exception:
            self.allowance.settle(call)
            raise

    def set_reply_aside(self, why: BaseException) -> None:
        """The caller's request has failed, or its reply was rejected, and the framework would go on without it."""
        for work in list(self.effects.works):
            if work.name == _HOSTED and work.is_effect and work.parent is self.work and not _was_turned_away(why):
                self.fail(work, why)
        self.effects.require_no_doubt()


@dataclass
class ModelRequest:
    turn: Turn
    call: object
    work: Work

    def end(self, error: BaseException | None = None) -> None:
        """Call it once the request's usage has been reported."""
        self.turn.allowance.settle(self.call)
        if error is None:
            self.turn.effects.end(self.work)
            self.turn.effects.has_replied = True
        else:
            self.turn.fail(self.work, error, is_refusal=_was_turned_away(error))


def _was_turned_away(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # of each model that was tried
        return all(map(_was_turned_away, error.exceptions))
    status = getattr(error, "status_code", None)
    # A warning is of a setting that the model lacks, and is raised before anything is sent.
    return isinstance(error, Warning) or (isinstance(status, int) and status < 500 and status != 408)


def _is_definite(error: BaseException) -> bool:
    return outcome_of(error, str).status in ("permanent", "transient")


def current_turn() -> Turn:
    return _turn.get()


def running_turn() -> Turn | None:
    return _turn.get(None) or (turn if (turn := _starter.get()) and not turn.is_over else None)


def give_up_in_caller(name: str) -> None:
    """An adapted step that a tool or node has called directly has acted, and gives no result."""
    if (turn := running_turn()) and (work := turn.work):
        turn.effects.discard(work, f"'{name}', which it had called, acted and then failed")


def intercepts(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts a function in place of a framework's own, during turns only. It is given the turn and the original first.

    No framework hands a run's hooks to the agents that its tools run, and some errors reach no hook at all.
    """
    original = getattr(owner, name)

    def install(replacement: Callable[..., Any]) -> None:
        @wraps(original)
        def either(*args: Any, **kwargs: Any) -> Any:
            turn = running_turn()
            return original(*args, **kwargs) if turn is None else replacement(turn, original, *args, **kwargs)

        setattr(owner, name, either)

    return install
