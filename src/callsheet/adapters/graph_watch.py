"""Tells the running turn of a graph's nodes, tools and model calls. LangChain hands callbacks to all that they run."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import ToolException
from langchain_core.tools import base as tools
from langgraph._internal._constants import PUSH
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, NodeTimeoutError
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tool_node
from langgraph.pregel import _retry
from langgraph.pregel._loop import PregelLoop

from callsheet.adapters import graph_tools, model_calls
from callsheet.adapters.effects import Work, raised_in
from callsheet.adapters.graph_saver import TurnSaver
from callsheet.adapters.turn import Turn, intercepts

_PREBUILT_AGENTS = ("langgraph.prebuilt.chat_agent_executor", "langchain.agents.factory")
_MCP_TOOLS = ("langchain.mcp.", "langchain_mcp_adapters.")
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_UNFINISHED = ("incomplete", "failed", "cancelled")  # a status of the Responses API
_PARTIAL_REPLIES = " If the graph deals with such replies, give the node or model metadata={'partial_replies': True}."
_ASKED_AFTER = (
    "interrupt() was called in the same node or its conditional edge, and LangGraph would run it again. Ask in a node "
    "of its own, or give a node that has no effect metadata={'writes': False}"
)

# A tool that handles its own error ends as if it had succeeded, and no callback is given the error.
_handled: ContextVar[Exception | None] = ContextVar("callsheet.handled", default=None)
_is_async_call = ContextVar("callsheet.is_async_call", default=False)


def callbacks(turn: Turn, graph: CompiledStateGraph[Any, Any, Any, Any]) -> tuple[_WorkWatch, _ModelWatch]:
    work, models = _WorkWatch(turn, graph), _ModelWatch(turn)
    turn.outer_work = work.around_caller
    return work, models


class _WorkWatch(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, turn: Turn, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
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
        self._failed: dict[UUID | None, tuple[UUID, Any]] = {}  # the last of those to fail in a run, and its inputs

    def around_caller(self) -> Work | None:
        manager = (var_child_runnable_config.get() or {}).get("callbacks")
        return self._around.get(getattr(manager, "parent_run_id", None))

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **given: Any
    ) -> None:
        self._parents[run_id] = parent_run_id
        parent = self._around[run_id] = self._around.get(parent_run_id)
        metadata = given.get("metadata") or {}
        name = metadata.get("langgraph_node", START)
        tags, path = given.get("tags") or (), metadata.get("langgraph_path") or (None,)
        place = self._places[run_id] = metadata.get("langgraph_checkpoint_ns", "")
        is_task = path[0] == PUSH and path[-1] is True and place != self._places.get(parent_run_id)
        if is_task or (name != START and any(tag.startswith("graph:step:") for tag in tags)):
            kind = "task" if is_task else "node"
            is_effect = _runs_own_code(self._graph, place)
            node = self._turn.begin(f"{kind} '{name}'", parent, is_effect=is_effect, key=place)
            step = metadata.get("langgraph_step")
            self._first_step = step if self._first_step is None else self._first_step
            node.is_routed = parent is not None or step != self._first_step
            if (loop := self.loops.get(parent_run_id)) is not None:
                peers = (id for id, task in list(loop.tasks.items()) if task.name == name or not node.is_routed)
                node.position = next((n for n, id in enumerate(peers) if place.endswith(id)), 0)
            # A graph with a checkpointer or a thread of its own takes each call for a new one.
            is_resumed = loop is None or (isinstance(loop.checkpointer, TurnSaver) and (loop.is_nested or not parent))
            node.is_stored = parent.is_stored if is_task and parent else is_resumed
            self._nodes[place] = self._own[run_id] = self._around[run_id] = node
        elif parent and parent is self._nodes.get(place) and parent_run_id in self._own and _is_after_code(tags):
            self._turn.effects.returned(parent)
        else:
            self._inputs[run_id] = inputs
            self._require_no_second_try(parent_run_id, inputs)

    def _require_no_second_try(self, caller: UUID | None, inputs: Any) -> None:
        """`with_retry`, `with_fallbacks` and a node's own loop all give a failed chain's inputs to another run."""
        if (failed := self._failed.get(caller)) and _may_be_same(failed[1], inputs):
            done = [work for run, work in list(self._own.items()) if failed[0] in self._line(run)]
            self._turn.effects.start_over(self._around.get(caller), done)
            self._turn.require_going_on()

    def _line(self, run: UUID | None) -> Iterator[UUID]:
        while run is not None:
            yield run
            run = self._parents.get(run)

    def give_up_on(self, place: str) -> None:
        if node := self._nodes.get(place):
            self._turn.fail(node, TimeoutError("it was still running when LangGraph gave up on it"))

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._inputs.pop(run_id, None)
        if work := self._own.get(run_id):
            self._turn.effects.end(work)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if work := self._own.get(run_id):
            self._fail(work, error, is_refusal=False)
        elif run_id in self._inputs:  # `with_retry` takes an interrupt for a failure too
            self._failed[self._parents[run_id]] = run_id, self._inputs.pop(run_id)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **given: Any) -> None:
        metadata, parent = given.get("metadata") or {}, self._around.get(given.get("parent_run_id"))
        self._parents[run_id] = given.get("parent_run_id")
        hints = metadata.get("mcp", {}).get("tool", {}).get("annotations") or metadata
        is_read = True in (hints.get("readOnlyHint"), hints.get("read_only_hint"))
        if call := graph_tools.running_call(given.get("tool_call_id")):
            self._calls[run_id] = call
        key = call.key if call else None
        work = self._turn.begin(f"tool '{serialized['name']}'", parent, is_effect=not is_read, key=key)
        if call:
            work.position, work.is_stored = call.position, bool(parent and parent.is_stored)
        self._own[run_id] = self._around[run_id] = work

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if (error := _handled.get()) is not None and vars(error).pop("_is_unclaimed", False):
            self.on_tool_error(error, run_id=run_id)
        elif (call := self._calls.get(run_id)) and not graph_tools.is_error(output):
            call.finished = self._own[run_id]
        self.on_chain_end(run_id=run_id)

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
            handler.loops[getattr(loop.manager, "run_id", None)] = loop
    return original(loop, **given)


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


def _runs_own_code(graph: Any, place: str) -> bool:
    """False for a node that says that it has no effect, or that only runs a subgraph, tools or a prebuilt's model."""
    for part in place.split("|"):
        if not isinstance(graph, CompiledStateGraph) or (node := graph.nodes.get(part.partition(":")[0])) is None:
            return True
        if (node.metadata or {}).get("writes") is False:
            return False
        graph = node.bound
    is_prebuilt = getattr(getattr(graph, "afunc", None), "__module__", None) in _PREBUILT_AGENTS
    return not (is_prebuilt or isinstance(graph, CompiledStateGraph) or type(graph) is ToolNode)


def _is_refusal(error: BaseException) -> bool:
    """LangChain takes any ValidationError for a bad argument, even one that the tool raised after it had acted."""
    functions = raised_in(error)
    if isinstance(error, ToolException):
        return not any(function.startswith(_MCP_TOOLS) for function in functions[-1:])
    began = next((function for function in functions if not function.endswith((":run", ":arun"))), "")
    return began.startswith("langchain_core.tools.") and began.endswith(":_to_args_and_kwargs")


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


class _ModelWatch(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.has_called_tools = False
        self._metadata: dict[UUID, dict[str, Any]] = {}

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **__: Any) -> None:
        self._metadata[run_id] = metadata or {}
        if _is_async_call.get():
            return
        allowance = self.turn.allowance
        try:
            if allowance.is_limited:
                allowance.admit_in_thread(run_id, may_wait=asyncio._get_running_loop() is None)
            self.turn.require_may_ask(_nested(self.turn))
        except Exception:
            allowance.settle(run_id)
            raise

    on_llm_start = on_chat_model_start

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        reply = response.generations[0][0] if any(response.generations[:1]) else None
        message = getattr(reply, "message", None)
        usage = getattr(message, "usage_metadata", None) or {}
        metadata = self._metadata.pop(run_id, {})
        model = metadata.get("ls_model_name")
        tokens = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        cache = usage.get("input_token_details") or {}
        cached = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
        model_calls.report(model_calls.ModelCall(model, *tokens, cached=cached))
        self.turn.allowance.settle(run_id)
        self.turn.effects.has_replied = True
        self.has_called_tools |= bool(getattr(message, "tool_calls", None))
        if reply is not None and not metadata.get("partial_replies"):
            details = (reply.generation_info or {}) | getattr(message, "response_metadata", {})
            status = details.get("status") if details.get("status") in _UNFINISHED else None
            why = (details.get("incomplete_details") or {}).get("reason")
            model_calls.require_whole(*map(details.get, _FINISH_KEYS), why, status, otherwise=_PARTIAL_REPLIES)

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self.turn.allowance.settle(run_id)


def _nested(turn: Turn) -> Work | None:
    """The caller, unless it is a node of the outermost graph, whose result is stored before anything follows it."""
    return work if (work := turn.work) and work.parent else None


def _is_not_of_a_watch(record: logging.LogRecord) -> bool:
    """LangChain logs what a callback raises as a fault, and that is how these stop a graph."""
    return not (isinstance(record.args, tuple) and record.args[:1] in [(_WorkWatch.__name__,), (_ModelWatch.__name__,)])


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_not_of_a_watch)


async def _admitting(turn: Turn, original: Callable[..., Any], manager: Any, *args: Any, **options: Any) -> Any:
    """Lets an async call wait without a thread. A handler that raised would leave those after it unawaited."""
    token = _is_async_call.set(True)
    try:
        runs = await original(manager, *args, **options)
    finally:
        _is_async_call.reset(token)
    if any(isinstance(handler, _ModelWatch) for handler in manager.handlers):
        try:
            for run in runs:
                await turn.allowance.admit(run.run_id)
            turn.require_may_ask(_nested(turn))
        except BaseException:
            for run in runs:
                turn.allowance.settle(run.run_id)
            raise
    return runs


intercepts(AsyncCallbackManager, "on_chat_model_start")(_admitting)
intercepts(AsyncCallbackManager, "on_llm_start")(_admitting)
