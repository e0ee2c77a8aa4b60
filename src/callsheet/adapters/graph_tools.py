"""Gives each call of a ToolNode its own interrupts, and keeps its result while another call waits for a person.

LangGraph runs the whole node again after an interrupt, and hands out answers in the order in which they are asked for.
So a call that had finished would be made again, and one call could be given another's approval.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _runner
from langgraph.types import Command, Interrupt, Send, _interrupt_id
from pydantic_core import to_json

from callsheet.adapters import model_calls
from callsheet.adapters.effects import Effects, Work
from callsheet.adapters.graph_nodes import only_reads
from callsheet.adapters.graph_values import ExactSerializer
from callsheet.adapters.turn import Turn, intercepts
from callsheet.flow.values import Json, digest

CALL_KEY = "__callsheet_tool_call"  # in a call's configuration: what names its interrupts

_current: ContextVar[ToolCalls | None] = ContextVar("callsheet.tool_calls", default=None)
_running: ContextVar[Call | None] = ContextVar("callsheet.tool_call", default=None)


class ToolCalls:
    """Those of one super-step. `answers` has what each interrupt returns, by its id."""

    def __init__(self, serde: ExactSerializer, state: Json, answers: dict[str, Any]) -> None:
        self._serde, self.answers = serde, answers
        self.results = {key: serde.from_json(result) for key, result in state.get("results", {}).items()}
        self.signed: dict[str, Json] = dict(state.get("signed", {}))  # approved calls that have yet to run, by id
        self.guards: set[str] = set(state.get("guards", ()))  # the interrupts that came before their call's tool
        # By a node's place, then by call: the numbers that name the state of the graphs which that call has run.
        self.graphs: dict[str, dict[str, list[int]]] = deepcopy(state.get("graphs", {}))
        self.unread: dict[str, Json] = {}  # what was asked, for each rejection or edit that has yet to be taken
        self.seen: Counter[Hashable] = Counter()
        self.positions: dict[tuple[str, str], int] = {}  # among its node's calls, by that node's place and its id

    def unread_at(self, place: str) -> list[str]:
        ids = (_interrupt_id(place, index) for index in range(len(self.answers) if self.unread else 0))
        return [id for id in ids if id in self.unread]

    def dump(self) -> dict[str, Json]:
        results = {key: self._serde.to_json(result) for key, result in self.results.items()}
        return {"results": results, "signed": self.signed, "guards": sorted(self.guards), "graphs": self.graphs}


@contextmanager
def keeping(calls: ToolCalls | None) -> Iterator[None]:
    token = _current.set(calls)
    try:
        yield
    finally:
        _current.reset(token)


def current_calls() -> ToolCalls | None:
    return _current.get()


def require_read(effects: Effects, place: str | None = None) -> None:
    """Halts a turn in which the node or call at `place`, or else any, has gone past a rejection or an edit."""
    if (calls := _current.get()) and (ids := calls.unread_at(place) if place else list(calls.unread)):
        effects.halt(
            f"a person rejected or edited {calls.unread[ids[0]]!r:.200}, but the graph went on without coming to that "
            "interrupt() again. Decide whether to ask in an earlier node"
        )


@dataclass
class _Waiting:
    """Stands for a call's result, so that the node's other calls run to their end."""

    interrupts: list[Interrupt]


class Call:
    """`finished` is its tool, once that has given a result. Middleware around the tool may still run."""

    def __init__(self, turn: Turn, calls: ToolCalls, call: Any, runtime: Any) -> None:
        self.id, self._effects = call["id"], turn.effects
        self.name, self.node = call["name"], turn.work
        self.finished: Work | None = None
        self.has_begun = False
        self.hand_on: Callable[[Work | None], None] = lambda _: None
        self.asking: GraphInterrupt | None = None
        self._returned: list[str] = []
        given = runtime.config["configurable"]
        self._calls, self._place = calls, given["checkpoint_ns"]
        self.position = calls.positions.get((self._place, self.id), 0)
        calls.seen[slot := (self.node, self.name, self.position)] += 1
        self.number = self.position, calls.seen[slot]  # which neither its id nor its node's namespace changes
        same = to_json([self._place, call["id"], call["name"]])
        calls.seen[same] += 1
        self.key = digest(same + b"%d" % calls.seen[same])
        answered = takewhile(calls.answers.__contains__, (_interrupt_id(self.key, index) for index in count()))
        self._answers = [calls.answers[id] for id in answered]
        self.scratchpad: PregelScratchpad = replace(
            given[CONFIG_KEY_SCRATCHPAD],
            resume=list(self._answers),
            interrupt_counter=count().__next__,
            call_counter=count(int(self.key[:12], 16)).__next__,  # which names the result of a `@task` that it calls
            subgraph_counter=self._graph_numbers(given[CONFIG_KEY_SCRATCHPAD].subgraph_counter).__next__,
        )

        def send(writes: Any) -> None:
            given[CONFIG_KEY_SEND]([write for write in writes if write[0] != RESUME])

        own = given | {CONFIG_KEY_SCRATCHPAD: self.scratchpad, CONFIG_KEY_SEND: send, CALL_KEY: self.key}
        self.runtime = replace(runtime, config=runtime.config | {"configurable": own})

    def _graph_numbers(self, draw: Callable[[], int]) -> Iterator[int]:
        """Those that LangGraph gives, by which a graph with checkpointer=True finds its history. A pause keeps them."""
        taken = self._calls.graphs.setdefault(self._place, {})
        own = taken.setdefault(self.key, [])
        for _ in own:  # also if the call is kept, so that the node's later graphs keep their numbers
            draw()

        def number(index: int) -> int:
            while index >= len(own):
                own.append(next(n for n in iter(draw, None) if not any(n in each for each in list(taken.values()))))
            return own[index]

        return map(number, count())

    @property
    def signed(self) -> list[Json]:
        """Its own approval. Or else those of its tool's calls that middleware has since put under other ids."""
        if own := self._calls.signed.get(self.id):
            return [own]
        state, here = self.runtime.state, (self.name, graph_at(self.runtime.config["configurable"]))
        messages = state.get("messages", ()) if isinstance(state, dict) else ()
        made = {each["id"] for message in messages for each in getattr(message, "tool_calls", ())}
        others = list(self._calls.signed.items())
        return [each for id, each in others if id not in made and (each["name"], each.get("graph")) == here]

    @contextmanager
    def running(self, node: ToolNode) -> Iterator[None]:
        """A `wrap_tool_call` runs before the tool has made the call's configuration the current one."""
        config: Any = (var_child_runnable_config.get() or {}) | {"configurable": self.runtime.config["configurable"]}
        token, call = var_child_runnable_config.set(config), _running.set(self)
        is_read = only_reads(getattr(node.tools_by_name.get(self.name), "metadata", None) or {})
        is_effect = bool(node._wrap_tool_call or node._awrap_tool_call) and not is_read
        try:
            with self._effects.answering(f"tool '{self.name}'", self.node, is_effect=is_effect) as self.hand_on:
                yield
        finally:
            _running.reset(call)
            var_child_runnable_config.reset(token)

    def begin(self) -> None:
        """Its tool is about to start, so middleware has asked all that it will."""
        if self.asking:
            raise self.asking
        if self._calls.guards.intersection(self._calls.unread_at(self.key)):
            require_read(self._effects, self.key)
        self.has_begun = True

    def finish(self, tool: Work, output: Any) -> None:
        self.finished, self._returned = tool, [message.text for message in self._answers_in(output)]

    def is_answered_in(self, value: Any) -> bool:
        """Whether `value` holds what its tool returned."""
        told = [message.text for message in self._answers_in(value) if not is_error(message)]
        return all(any(model_calls.conveys(each, result) for each in told) for result in self._returned)

    def _answers_in(self, value: Any) -> Iterator[ToolMessage]:
        match value:
            case ToolMessage() if value.tool_call_id == self.id:
                yield value
            case Command(update=update, goto=goto):
                yield from self._answers_in([update, goto])
            case Send():
                yield from self._answers_in(value.arg)
            case dict() | list() | tuple():
                for part in value.values() if isinstance(value, dict) else value:
                    yield from self._answers_in(part)

    def keep(self, result: Any) -> None:
        if self.asking:  # which middleware has caught
            raise self.asking
        require_read(self._effects, self.key)
        if not (self.has_begun or self._answers):
            self._effects.pass_over(f"tool '{self.name}'")
        if is_error(result):
            self.hand_on(None)
        if is_error(result) or not self.is_answered_in(result):
            self._discard(model_calls.REPLACED)
        self._calls.results[self.key] = result
        self._calls.signed.pop(self.id, None)

    def _discard(self, how: str) -> None:
        if self.finished:
            self._effects.discard(self.finished, how)

    def waiting(self, raised: GraphInterrupt) -> _Waiting:
        self._discard("middleware called interrupt(), which must come before the tool")
        shared_id, own_id = (_interrupt_id(place, len(self._answers)) for place in (self._place, self.key))
        if not self.has_begun:
            self._calls.guards.add(own_id)
        return _Waiting([replace(each, id=own_id) if each.id == shared_id else each for each in raised.args[0]])


def graph_at(given: dict[str, Any]) -> str:
    """The namespace of the graph whose node has that configuration."""
    return str(given["checkpoint_ns"].rpartition("|")[0])


def running_call(id: str | None) -> Call | None:
    call = _running.get()
    return call if call and id is not None and call.id == id else None


def note_question(work: Work | None, raised: GraphInterrupt) -> bool:
    """Tells the running call. True if it is that call's middleware that asks, and not `work`, which is its node."""
    if call := _running.get():
        call.asking = raised
    return call is not None and call.node is work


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
            with call.running(node):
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
            with call.running(node):
                call.keep(original(node, given, kind, call.runtime))
        except GraphInterrupt as raised:
            return call.waiting(raised)
    return calls.results[call.key]


def _call_task(_: Turn, original: Callable[..., Any], caller: Any, *args: Any, **options: Any) -> Any:
    """LangGraph numbers a `@task` by its node's counter, so a call that is kept would shift those of the others."""
    given = (var_child_runnable_config.get() or {}).get("configurable", {})
    if (call := _running.get()) and call.scratchpad is given.get(CONFIG_KEY_SCRATCHPAD):
        schedule, number = options["schedule_task"], call.scratchpad.call_counter()
        options["schedule_task"] = lambda node, _, task: schedule(node, number, task)
    return original(caller, *args, **options)


intercepts(_runner, "_call")(_call_task)
intercepts(_runner, "_acall")(_call_task)


@intercepts(ToolNode, "_combine_tool_outputs")
def _combine(_: Turn, original: Callable[..., Any], node: ToolNode, outputs: list[Any], kind: str) -> Any:
    if waiting := [output for output in outputs if isinstance(output, _Waiting)]:  # a breakpoint has no interrupts
        raise GraphInterrupt(tuple(each for output in waiting for each in output.interrupts))
    return original(node, outputs, kind)
