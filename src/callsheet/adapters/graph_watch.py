"""Tells the running turn of a graph's nodes, tools and model calls. LangChain hands callbacks to all that they run."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.callbacks import manager as callback_managers
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import ToolException
from langchain_core.tools import base as tools
from langgraph._internal._constants import CONFIG_KEY_RESUMING, ERROR, PUSH
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, NodeTimeoutError, ParentCommand
from langgraph.graph._branch import BranchSpec
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import tool_node
from langgraph.pregel import _retry
from langgraph.pregel._loop import PregelLoop
from langgraph.types import Command, Send

from callsheet.adapters import graph_middleware, graph_tools, model_calls
from callsheet.adapters.effects import Halted, Work, raised_in
from callsheet.adapters.graph_endings import HANDED_OFF, Endings
from callsheet.adapters.graph_inputs import fingerprint
from callsheet.adapters.graph_models import ModelWatch
from callsheet.adapters.graph_nodes import is_own_code, only_reads, runs_own_code
from callsheet.adapters.graph_replays import Replays
from callsheet.adapters.graph_saver import TurnSaver
from callsheet.adapters.turn import Turn, intercepts

_MCP_TOOLS = ("langchain.mcp.", "langchain_mcp_adapters.")
_PLUMBING = ("RunnableSequence", "RunnableParallel", "RunnableAssign", "RunnableWithFallbacks")  # as runs are named
_ASKED_AFTER = (
    "interrupt() was called in the same node or its conditional edge, and LangGraph would run it again. Ask in a node "
    "of its own, or give a node that has no effect metadata={'writes': False}"
)

# A tool that handles its own error ends as if it had succeeded, and no callback is given the error.
_handled: ContextVar[Exception | None] = ContextVar("callsheet.handled", default=None)
_making = threading.Lock()


def callbacks(turn: Turn, graph: CompiledStateGraph[Any, Any, Any, Any] | None) -> tuple[_WorkWatch, ModelWatch]:
    """`graph` is None in the turn of another framework's agent."""
    work, models = _WorkWatch(turn, graph), ModelWatch(turn, is_of_a_graph=graph is not None)
    turn.outer_work, turn.callbacks = work.around_caller, (work, models)
    return work, models


@intercepts(callback_managers, "_configure")
def _configure(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Nothing hands the callbacks to what another framework's tool runs, or to a run that is given its own."""
    manager = original(*args, **options)
    if not any(isinstance(each, _WorkWatch) for each in manager.handlers):
        with _making:
            handlers = turn.callbacks or callbacks(turn, None)
        for handler in handlers:
            manager.add_handler(handler)
    return manager


@contextmanager
def apart() -> Iterator[None]:
    """Hides a graph from the one that calls it as an adapted step, which would take each turn for a second try."""
    token = var_child_runnable_config.set(None if of_caller() else var_child_runnable_config.get())
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def of_caller() -> _WorkWatch | None:
    handlers = getattr((var_child_runnable_config.get() or {}).get("callbacks"), "handlers", ())
    return next((each for each in reversed(handlers) if isinstance(each, _WorkWatch)), None)


def _run_of_caller() -> UUID | None:
    return getattr((var_child_runnable_config.get() or {}).get("callbacks"), "parent_run_id", None)


class _WorkWatch(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, turn: Turn, graph: CompiledStateGraph[Any, Any, Any, Any] | None) -> None:
        self._turn, self._graph = turn, graph
        self._own: dict[UUID, Work] = {}
        self._around: dict[UUID | None, Work | None] = {}  # for every run, the node or tool that it is, or is in
        self._nodes: dict[str, Work] = {}  # by place
        self._places: dict[UUID | None, str | None] = {}  # for every chain, that of the node or task that it is in
        self._calls: dict[UUID, graph_tools.Call] = {}  # by the run of its tool
        self.loops: dict[UUID | None, PregelLoop] = {}  # by the run of its graph
        self._first_step: int | None = None
        self._parents: dict[UUID | None, UUID | None] = {}
        self._inputs: dict[UUID, Any] = {}  # of the running chains that are no nodes
        self._failed: dict[UUID | None, tuple[UUID, Any, BaseException]] = {}  # the last to fail in a run, its inputs
        self._coded: dict[UUID, bool] = {}  # whether each of those that may hold the user's code has finished
        self._questions: dict[Work, GraphInterrupt] = {}  # with which each must end
        self._steps: dict[UUID, int | None] = {}  # for the run of each node
        self._routed: dict[UUID | None, int] = {}  # for a graph's run, the first step in which it chose its way
        self._handing_off: set[UUID] = set()  # the runs that gave a command for the parent graph
        self._states: dict[Work, tuple[str, Any]] = {}  # the name and the input of each node
        self.endings, self.replays = Endings(turn.effects), Replays(turn.effects)
        self._unanswered: set[Work] = set()  # the model nodes whose request has failed, which middleware may try again

    def around_caller(self) -> Work | None:
        return self._around.get(_run_of_caller())

    def _parent(self, run: UUID | None) -> Work | None:
        return self._turn.work if run is None else self._turn.innermost(self._around.get(run))

    def nodes_of_caller(self) -> list[Any]:
        loop = self.loops.get(self._graph_of(_run_of_caller()))
        return list(loop.nodes.values()) if loop else []

    def _graph_of(self, run: UUID | None) -> UUID | None:
        return next(filter(self.loops.__contains__, self._line(run)), None)

    def note_graph(self, run: UUID | None, loop: PregelLoop) -> None:
        self.loops[run] = loop
        for node in loop.nodes.values():
            graph_middleware.watch(node.bound)
        self.replays.note_call(run, self._around.get(run), nodes := tuple(sorted(loop.nodes)))
        if loop.is_nested and isinstance(loop.checkpointer, TurnSaver) and not self._is_a_node(run, loop):
            is_resuming = loop.config["configurable"].get(CONFIG_KEY_RESUMING)
            is_found = bool(is_resuming and loop.checkpoint["channel_versions"])
            given = fingerprint((nodes, loop.input), self._loops_around(self._parents.get(run)))
            place = "|".join(loop.checkpoint_ns)
            self.replays.require_same_input(place, self._around.get(run), "a subgraph", given, is_found=is_found)

    def _is_a_node(self, run: UUID | None, loop: PregelLoop) -> bool:
        """Such a subgraph has its input from the checkpoint."""
        asker = self._asker(self._parents.get(run))
        node = asker[0].nodes.get(asker[1]) if asker else None
        return node is not None and getattr(node.bound, "nodes", None) is loop.nodes

    def _loops_around(self, run: UUID | None) -> list[PregelLoop]:
        return [self.loops[each] for each in self._line(run) if each in self.loops]

    def note_task(self, run: UUID | None, loop: PregelLoop, task: Any) -> None:
        place, caller = task.config["metadata"]["langgraph_checkpoint_ns"], self._around.get(run)
        self.replays.note_call(place, caller, task.name)
        is_found = any(id == task.id and kind != ERROR for id, kind, _ in list(loop.checkpoint_pending_writes))
        given = fingerprint(task.input, self._loops_around(run))
        self.replays.require_same_input(place, caller, f"task '{task.name}'", given, is_found=is_found)

    def note_route(self, run: UUID | None) -> None:
        """A repeat of the turn would choose again, by what may have changed. `run` is that of a node, or inside one."""
        if (loop := self.loops.get(graph := self._graph_of(run))) is not None:
            self._routed.setdefault(graph, loop.step)

    def note_question(self, work: Work | None, raised: GraphInterrupt) -> None:
        if not graph_tools.note_question(work, raised) and work:
            self._questions[work] = raised

    def _require_no_question(self, work: Work | None) -> None:
        """Nothing starts in work that has asked. A fallback or a retry that took it for a failure meets it again."""
        if work in self._questions:
            raise self._questions[work]
        if work and any(each.state == "paused" for each in takewhile(lambda each: not each.is_awaited, work.line())):
            raise Halted(f"{work.name} is waiting for a person")

    def _require_answers_taken(self, around: Work | None) -> None:
        """Work that has a rejection or an edit still to take starts nothing new, since it came to ask without that."""
        effects = self._turn.effects
        for work in around.line() if around and effects.is_write() and not effects.idempotent else ():
            if work.key:
                graph_tools.require_read(effects, work.key)

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **given: Any
    ) -> None:
        self._parents[run_id] = parent_run_id
        parent = self._around[run_id] = self._parent(parent_run_id)
        metadata = given.get("metadata") or {}
        name = metadata.get("langgraph_node", START)
        tags, path = given.get("tags") or (), metadata.get("langgraph_path") or (None,)
        place = self._places[run_id] = metadata.get("langgraph_checkpoint_ns", "")
        is_task = path[0] == PUSH and path[-1] is True and place != self._places.get(parent_run_id)
        if is_task or (name != START and any(tag.startswith("graph:step:") for tag in tags)):
            kind = "task" if is_task else "node"
            loop = self.loops.get(parent_run_id)
            is_effect = runs_own_code(self._graph, place) and (
                is_task or loop is None or name not in loop.nodes or is_own_code(loop.nodes[name])
            )
            if is_effect:
                self._require_answers_taken(parent)
            if not is_task:
                self._require_no_question(parent)
            if parent_run_id in self._routed and self.loops[parent_run_id].step > self._routed[parent_run_id]:
                self._turn.effects.has_replied = True
            node = self._turn.begin(f"{kind} '{name}'", parent, is_effect=is_effect, key=place)
            step = self._steps[run_id] = metadata.get("langgraph_step")
            node.is_awaited = is_task
            self._first_step = step if self._first_step is None else self._first_step
            node.is_routed = parent is not None or step != self._first_step
            if loop is not None:
                peers = (id for id, task in list(loop.tasks.items()) if task.name == name or not node.is_routed)
                node.position = next((n for n, id in enumerate(peers) if place.endswith(id)), 0)
            # A graph with a checkpointer or a thread of its own takes each call for a new one.
            is_resumed = loop is None or (isinstance(loop.checkpointer, TurnSaver) and (loop.is_nested or not parent))
            node.is_stored = parent.is_stored if is_task and parent else is_resumed
            if is_task:
                self.replays.begin_task(node, place)
            else:
                self.replays.begin_node(node, parent_run_id, step or 0, path)
            self._states[node] = name, inputs
            self._nodes[place] = self._own[run_id] = self._around[run_id] = node
        elif parent and parent is self._nodes.get(place) and parent_run_id in self._own and _is_after_code(tags):
            self._turn.effects.returned(parent)
        else:
            self._inputs[run_id] = inputs
            if given.get("run_type") not in ("prompt", "parser") and not str(given.get("name")).startswith(_PLUMBING):
                self._coded[run_id] = False
            self._require_no_second_try(parent_run_id, inputs)
            self._require_no_question(parent)

    def _require_no_second_try(self, caller: UUID | None, inputs: Any) -> None:
        """`with_retry`, `with_fallbacks` and a node's own loop all give a failed chain's inputs to another run."""
        if (node := self._around.get(caller)) and node in self._unanswered:
            self._turn.effects.discard(node, "its model request failed, and its middleware was about to run again")
            self._turn.require_going_on()
        if (failed := self._failed.get(caller)) and _may_be_same(failed[1], inputs):
            done = [work for run, work in list(self._own.items()) if failed[0] in self._line(run)]
            effects, around, error = self._turn.effects, self._around.get(caller), failed[2]
            effects.start_over(around, done)
            # The chain's own code is part of `around`. A graph's nodes have answered for themselves.
            coded = [has_ended for run, has_ended in list(self._coded.items()) if failed[0] in self._line(run)]
            is_own = coded and failed[0] not in self.loops and not isinstance(error, GraphInterrupt)
            if around and around.is_effect and is_own and not effects.is_halted:
                part = self._turn.begin(around.name, around)
                part.is_layer = True
                if any(coded):
                    effects.returned(part)
                self._turn.fail(part, error)
            self._turn.require_going_on()

    def _line(self, run: UUID | None) -> Iterator[UUID]:
        while run is not None:
            yield run
            run = self._parents.get(run)

    def give_up_on(self, place: str) -> None:
        if node := self._nodes.get(place):
            self._turn.fail(node, TimeoutError("it was still running when LangGraph gave up on it"))

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        effects = self._turn.effects
        self._inputs.pop(run_id, None)
        if run_id in self._coded:
            self._coded[run_id] = True
        if run_id in self.loops and any(work.state == "paused" for work in self._nodes_in(run_id)):
            self._fail_graph(run_id)  # it has asked, and its caller is given that for a result
        if run_id in self.loops:
            self.endings.end(self.loops[run_id], self._around.get(run_id), outputs)
        if work := self._own.get(run_id):
            effects.end(work)
            if work in self._questions:
                effects.halt(f"{work.name} caught what interrupt() raised, and went on with nobody asked")
        if run_id in self._steps:
            graph_tools.require_read(effects, self._places[run_id])
            parts = outputs if isinstance(outputs, list | tuple) else [outputs]
            if any(isinstance(each, Command) and each.goto for each in parts):
                self.note_route(run_id)

    def _asker(self, run: UUID | None) -> tuple[PregelLoop, str, Any] | None:
        """The graph, name and input of the node whose own code asks a model in `run`."""
        graph, work = self._graph_of(run), self._around.get(run)
        return (self.loops[graph], *self._states[work]) if graph and work in self._states else None

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        if asker := self._asker(parent_run_id):
            self.endings.require_told(*asker, messages[0])

    def on_llm_end(self, response: LLMResult, *, parent_run_id: UUID | None = None, **_: Any) -> None:
        messages = (getattr(reply, "message", None) for replies in response.generations for reply in replies)
        if asker := self._asker(parent_run_id):
            is_answer = not any(getattr(message, "tool_calls", None) for message in messages)
            self.endings.note_reply(*asker[:2], is_answer=is_answer)

    def on_llm_error(self, *_: Any, parent_run_id: UUID | None = None, **__: Any) -> None:
        if (around := self._around.get(parent_run_id)) and not around.is_effect:
            self._unanswered.add(around)

    def _fail_graph(self, graph: UUID, error: BaseException | None = None) -> None:
        """A tool that catches the error has a model to tell, which may well call it again."""
        caller = self._around.get(graph)
        self.endings.give_up(self.loops[graph], caller, error)
        if caller and any(each.name.startswith("tool ") for each in caller.line()):
            for work in self._nodes_in(graph):
                self._turn.effects.discard(work, "its graph ended early")

    def _nodes_in(self, graph: UUID) -> list[Work]:
        return [self._own[run] for run in list(self._steps) if self._parents[run] == graph]

    def _hand_off(self, graph: UUID, command: Command[Any]) -> None:
        """The parent graph gets the command, and nothing else of what this graph's calls and last nodes returned."""
        self.note_route(self._parents[graph])
        self.endings.hand_off(self.loops[graph], command)
        steps = {run: step for run, step in list(self._steps.items()) if self._parents[run] == graph}
        last = {step for run, step in steps.items() if run in self._handing_off}
        others = (self._own[run] for run, step in steps.items() if step in last and run not in self._handing_off)
        for work in others:
            self._turn.effects.discard(work, HANDED_OFF)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if isinstance(error, ParentCommand):
            self._handing_off.add(run_id)
            if run_id in self.loops:
                self._hand_off(run_id, error.args[0])
        elif run_id in self.loops and not isinstance(error, GraphBubbleUp):
            self._fail_graph(run_id, error)
        if work := self._own.get(run_id):
            self._fail(work, error, is_refusal=False)
        elif run_id in self._inputs:  # `with_retry` takes an interrupt for a failure too
            self._failed[self._parents[run_id]] = run_id, self._inputs.pop(run_id), error
            if isinstance(error, GraphInterrupt) and (around := self._around[run_id]) and around.is_effect:
                self._questions[around] = error

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **given: Any) -> None:
        metadata, parent = given.get("metadata") or {}, self._parent(given.get("parent_run_id"))
        self._parents[run_id] = given.get("parent_run_id")
        is_read = only_reads(metadata)
        self._require_no_second_try(given.get("parent_run_id"), given.get("inputs"))
        self._require_no_question(parent)
        if not is_read:
            self._require_answers_taken(parent)
        if call := graph_tools.running_call(given.get("tool_call_id")):
            call.begin()
            self._calls[run_id] = call
        key = call.key if call else None
        work = self._turn.begin(f"tool '{serialized['name']}'", parent, is_effect=not is_read, key=key)
        if call:
            call.hand_on(work)
            work.position, work.is_stored = call.position, bool(parent and parent.is_stored)
        self.replays.begin_tool(work, call and call.number)
        self._own[run_id] = self._around[run_id] = work

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if (error := _handled.get()) is not None and vars(error).pop("_is_unclaimed", False):
            self.on_tool_error(error, run_id=run_id)
        elif lost := _lost_result(output):
            self.on_tool_error(lost, run_id=run_id)
        elif run_id in self._own and not graph_tools.is_error(output):
            if call := self._calls.get(run_id):
                call.finish(self._own[run_id], output)
            if graph := self._graph_of(run_id):
                self.endings.note_tool(self.loops[graph], self._own[run_id], call)
        self.on_chain_end(output, run_id=run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if work := self._own.get(run_id):
            self._fail(work, error, is_refusal=_is_refusal(error))

    def _fail(self, work: Work, error: BaseException, *, is_refusal: bool) -> None:
        if isinstance(error, GraphInterrupt):
            self._turn.effects.pause(work, _ASKED_AFTER)
        elif isinstance(error, GraphBubbleUp):  # a command for the parent graph
            self._turn.effects.end(work)
        else:
            self._turn.fail(work, error, is_refusal=is_refusal)


@intercepts(PregelLoop, "_first")
def _first(_: Turn, original: Callable[..., Any], loop: PregelLoop, **given: Any) -> Any:
    for handler in getattr(loop.manager, "handlers", ()):
        if isinstance(handler, _WorkWatch):
            handler.note_graph(getattr(loop.manager, "run_id", None), loop)
    return original(loop, **given)


@intercepts(PregelLoop, "accept_push")
def _push(_: Turn, original: Callable[..., Any], loop: PregelLoop, caller: Any, number: int, call: Any = None) -> Any:
    """No callback hears of a task whose result LangGraph already has."""
    task, manager = original(loop, caller, number, call), getattr(call, "callbacks", None)
    for handler in getattr(manager, "handlers", ()):
        if task and isinstance(handler, _WorkWatch):
            handler.note_task(getattr(manager, "parent_run_id", None), loop, task)
    return task


@intercepts(BranchSpec, "_finish")
def _route(
    _: Turn, original: Callable[..., Any], branch: Any, writer: Any, given: Any, chosen: Any, config: Any
) -> Any:
    """An entry edge has only its graph's input to go by, but its Sends are told apart by nothing but their order."""
    sends = any(isinstance(each, Send) for each in (chosen if isinstance(chosen, list | tuple) else [chosen]))
    manager = config.get("callbacks")
    for handler in getattr(manager, "handlers", ()):
        if isinstance(handler, _WorkWatch) and (sends or config["metadata"].get("langgraph_node") != START):
            handler.note_route(manager.parent_run_id)
    return original(branch, writer, given, chosen, config)


@intercepts(_retry, "_arun_with_timeout")
async def _timed(_: Turn, original: Callable[..., Any], task: Any, config: Any, *rest: Any, **options: Any) -> Any:
    """LangGraph cancels a node that times out, and starts its retry or its handler before the node has ended."""
    try:
        return await original(task, config, *rest, **options)
    except NodeTimeoutError:
        for handler in getattr(config.get("callbacks"), "handlers", ()):
            if isinstance(handler, _WorkWatch):
                handler.give_up_on(config["metadata"]["langgraph_checkpoint_ns"])
        raise


def _may_be_same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except Exception:  # as an array's comparison does
        return True


def _is_after_code(tags: Sequence[str]) -> bool:
    """LangGraph runs a node as a sequence: its own code, then its writes and its conditional edges."""
    return any(tag.startswith("seq:step:") and tag != "seq:step:1" for tag in tags)


def _is_refusal(error: BaseException) -> bool:
    """LangChain takes any ValidationError for a bad argument, even one that the tool raised after it had acted."""
    functions = raised_in(error)
    if isinstance(error, ToolException):
        return not any(function.startswith(_MCP_TOOLS) for function in functions[-1:])
    began = next((function for function in functions if not function.endswith((":run", ":arun"))), "")
    return began.startswith("langchain_core.tools.") and began.endswith(":_to_args_and_kwargs")


def _lost_result(output: Any) -> Exception | None:
    """The shell tool of LangChain's middleware raises nothing when it has run a command and cannot give its output."""
    match output.artifact if graph_tools.is_error(output) else None:
        case {"timed_out": True, "exit_code": None}:
            return TimeoutError(output.text)
        case {"timed_out": False, "exit_code": _, "matches": _}:  # a redaction rule has blocked it
            return RuntimeError(output.text)
    return None


def _redacting(_: Turn, original: Callable[..., Any], error: Exception, **options: Any) -> Any:
    content = original(error, **options)
    return model_calls.redact(content) if isinstance(content, str) else list(map(_redacted_block, content))


def _redacted_block(block: Any) -> Any:
    if isinstance(block, dict) and "text" in block:
        return block | {"text": model_calls.redact(block["text"])}
    return model_calls.redact(block) if isinstance(block, str) else block


def _handled_by_the_tool(turn: Turn, original: Callable[..., Any], error: Exception, **options: Any) -> Any:
    vars(error)["_is_unclaimed"] = True
    _handled.set(error)
    return _redacting(turn, original, error, **options)


intercepts(tool_node, "_handle_tool_error")(_redacting)
intercepts(tools, "_handle_tool_error")(_handled_by_the_tool)
intercepts(tools, "_handle_validation_error")(_handled_by_the_tool)


def _is_not_of_a_watch(record: logging.LogRecord) -> bool:
    """LangChain logs what a callback raises as a fault, and that is how these stop a graph."""
    return not (isinstance(record.args, tuple) and record.args[:1] in [(_WorkWatch.__name__,), (ModelWatch.__name__,)])


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_not_of_a_watch)
