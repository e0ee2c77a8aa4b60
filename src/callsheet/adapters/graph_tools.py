"""Gives each call of a ToolNode its own interrupts, and keeps its result while another call waits for a person.

LangGraph runs the whole node again after an interrupt, and hands out answers in the order in which they are asked for.
So a call that had finished would be made again, and one call could be given another's approval.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Interrupt, _interrupt_id
from pydantic_core import to_json

from callsheet.adapters.effects import Work
from callsheet.adapters.graph_values import ExactSerializer
from callsheet.adapters.turn import Turn, intercepts
from callsheet.flow.values import digest

CALL_KEY = "__callsheet_tool_call"  # in a call's configuration: what names its interrupts

_current: ContextVar[ToolCalls | None] = ContextVar("callsheet.tool_calls", default=None)
_running: ContextVar[Call | None] = ContextVar("callsheet.tool_call", default=None)


class ToolCalls:
    """Those of one super-step. `answers` has what each interrupt returns, by its id."""

    def __init__(self, serde: ExactSerializer, stored: dict[str, list[str]], answers: dict[str, Any]) -> None:
        self._serde, self.answers = serde, answers
        self.results = {key: serde.from_json(result) for key, result in stored.items()}
        self.seen: Counter[bytes] = Counter()
        self.positions: dict[tuple[str, str], int] = {}  # among its node's calls, by that node's place and its id

    def dump(self) -> dict[str, list[str]]:
        return {key: self._serde.to_json(result) for key, result in self.results.items()}


@contextmanager
def keeping(calls: ToolCalls | None) -> Iterator[None]:
    token = _current.set(calls)
    try:
        yield
    finally:
        _current.reset(token)


@dataclass
class _Waiting:
    """Stands for a call's result, so that the node's other calls run to their end."""

    interrupts: list[Interrupt]


class Call:
    """`finished` is its tool, once that has given a result. Middleware around the tool may still run."""

    def __init__(self, turn: Turn, calls: ToolCalls, call: Any, runtime: Any) -> None:
        self.id, self._effects = call["id"], turn.effects
        self.finished: Work | None = None
        given = runtime.config["configurable"]
        self._calls, self._place = calls, given["checkpoint_ns"]
        self.position = calls.positions.get((self._place, self.id), 0)
        same = to_json([self._place, call["id"], call["name"]])
        calls.seen[same] += 1
        self.key = digest(same + b"%d" % calls.seen[same])
        answered = takewhile(calls.answers.__contains__, (_interrupt_id(self.key, index) for index in count()))
        self._answers = [calls.answers[id] for id in answered]
        scratchpad = replace(
            given[CONFIG_KEY_SCRATCHPAD],
            resume=list(self._answers),
            interrupt_counter=count().__next__,
            subgraph_counter=count(int(self.key[:12], 16)).__next__,  # which names the state of a graph that it runs
        )

        def send(writes: Any) -> None:
            given[CONFIG_KEY_SEND]([write for write in writes if write[0] != RESUME])

        own = given | {CONFIG_KEY_SCRATCHPAD: scratchpad, CONFIG_KEY_SEND: send, CALL_KEY: self.key}
        self.runtime = replace(runtime, config=runtime.config | {"configurable": own})

    @contextmanager
    def running(self) -> Iterator[None]:
        """A `wrap_tool_call` runs before the tool has made the call's configuration the current one."""
        config: Any = (var_child_runnable_config.get() or {}) | {"configurable": self.runtime.config["configurable"]}
        token, call = var_child_runnable_config.set(config), _running.set(self)
        try:
            yield
        finally:
            _running.reset(call)
            var_child_runnable_config.reset(token)

    def keep(self, result: Any) -> None:
        if is_error(result):
            self._discard("middleware put an error in place of its result")
        self._calls.results[self.key] = result

    def _discard(self, how: str) -> None:
        if self.finished:
            self._effects.discard(self.finished, how)

    def waiting(self, raised: GraphInterrupt) -> _Waiting:
        self._discard("middleware called interrupt(), which must come before the tool")
        shared_id, own_id = (_interrupt_id(place, len(self._answers)) for place in (self._place, self.key))
        return _Waiting([replace(each, id=own_id) if each.id == shared_id else each for each in raised.args[0]])


def running_call(id: str | None) -> Call | None:
    call = _running.get()
    return call if call and id is not None and call.id == id else None


def is_error(result: Any) -> bool:
    return isinstance(result, ToolMessage) and result.status == "error"


def _calls_for(runtime: Any) -> ToolCalls | None:
    return _current.get() if CONFIG_KEY_SCRATCHPAD in runtime.config.get("configurable", ()) else None


@intercepts(ToolNode, "_parse_input")
def _parse_input(_: Turn, original: Callable[..., Any], node: ToolNode, given: Any) -> Any:
    parsed = original(node, given)
    place = (var_child_runnable_config.get() or {}).get("configurable", {}).get("checkpoint_ns", "")
    if calls := _current.get():
        calls.positions |= {(place, call["id"]): n for n, call in enumerate(parsed[0])}
    return parsed


@intercepts(ToolNode, "_arun_one")
async def _arun_one(
    turn: Turn, original: Callable[..., Any], node: ToolNode, given: Any, kind: str, runtime: Any
) -> Any:
    if (calls := _calls_for(runtime)) is None:
        return await original(node, given, kind, runtime)
    if (call := Call(turn, calls, given, runtime)).key not in calls.results:
        try:
            with call.running():
                call.keep(await original(node, given, kind, call.runtime))
        except GraphInterrupt as raised:
            return call.waiting(raised)
    return calls.results[call.key]


@intercepts(ToolNode, "_run_one")
def _run_one(turn: Turn, original: Callable[..., Any], node: ToolNode, given: Any, kind: str, runtime: Any) -> Any:
    if (calls := _calls_for(runtime)) is None:
        return original(node, given, kind, runtime)
    if (call := Call(turn, calls, given, runtime)).key not in calls.results:
        try:
            with call.running():
                call.keep(original(node, given, kind, call.runtime))
        except GraphInterrupt as raised:
            return call.waiting(raised)
    return calls.results[call.key]


@intercepts(ToolNode, "_combine_tool_outputs")
def _combine(_: Turn, original: Callable[..., Any], node: ToolNode, outputs: list[Any], kind: str) -> Any:
    if waiting := [output for output in outputs if isinstance(output, _Waiting)]:  # a breakpoint has no interrupts
        raise GraphInterrupt(tuple(each for output in waiting for each in output.interrupts))
    return original(node, outputs, kind)
