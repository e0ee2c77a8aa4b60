"""A LangGraph graph. A turn is one super-step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_type_hints
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from langgraph.channels import LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.constants import START
from langgraph.errors import GraphDrained
from langgraph.graph.state import CompiledStateGraph, StateGraph
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from callsheet.adapters import model_calls
from callsheet.adapters.effects import Effects
from callsheet.adapters.graph_saver import TurnSaver
from callsheet.adapters.interface import Adapter, Answer, Done, Pause
from callsheet.errors import Permanent
from callsheet.executors.context import current
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.types import TypeSpellingError, schema_of
from callsheet.flow.values import Json

_OPTIONS = ("config", "context", "resume")


class Graph(Adapter):
    reports_cost = False

    def __init__(self, graph: object, options: Mapping[str, Any]) -> None:
        compiled = graph.compile() if isinstance(graph, StateGraph) else graph
        if not isinstance(compiled, CompiledStateGraph):
            raise BadDefinition(f"adapt() takes a LangGraph StateGraph, compiled or not, not {type(graph).__name__}.")
        if unknown := options.keys() - _OPTIONS:
            raise BadDefinition(f"A graph has no option '{min(unknown)}'. Use: {', '.join(_OPTIONS)}.")
        self._graph = compiled
        self._options = options
        self._needs_history = any(isinstance(channel, DeltaChannel) for channel in compiled.channels.values())
        self.name = None if compiled.name == "LangGraph" else compiled.name
        self.inputs = _inputs(compiled)
        self.optional = frozenset(self.inputs)

    async def advance(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer]) -> Done | Pause:
        watch, usage = _Watch(), _Usage()
        config = merge_configs(self._config(state), {"callbacks": [usage, watch]})
        try:
            with watch.effects.guarding():
                return await self._run(inputs, state, answers, config)
        finally:
            model_calls.report(usage.calls)

    async def _run(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer], config: Any) -> Done | Pause:
        # LangGraph counts from the start of each invocation. Failing a turn later keeps a retry off the last step.
        if state and (limit := config.get("recursion_limit")) and state.get("step", 0) >= limit:
            raise Permanent(f"The graph reached its recursion_limit of {limit} without finishing.")
        saver = TurnSaver(state and state["saved"], getattr(self._graph.checkpointer, "serde", None))
        graph = self._graph.copy({"checkpointer": saver})
        thread = config["configurable"]["thread_id"]
        given = inputs if state is None else self._resumption(state["asked"], answers)
        context = self._options.get("context", model_calls.engine_deps() if graph.context_schema else None)
        try:
            output = await graph.ainvoke(given, config, context=context, durability="sync", control=saver.control)
        except GraphDrained:
            if not self._needs_history:
                saver.forget_history()
            return Pause({"thread": thread, "saved": saver.dump(), "asked": [], "step": saver.step})
        snapshot = await graph.aget_state(config)
        if snapshot.interrupts:
            asked, shown = [each.id for each in snapshot.interrupts], [each.value for each in snapshot.interrupts]
        elif snapshot.next:  # a breakpoint: interrupt_before or interrupt_after
            asked, shown = [], [{"next": snapshot.next, "state": snapshot.values}]
        else:
            return Done(output)
        return Pause({"thread": thread, "saved": saver.dump(), "asked": asked}, to_jsonable_python(shown, fallback=str))

    def _config(self, state: Json) -> Any:
        attempt = current.get(None)
        own: Any = {key: value for key, value in (self._graph.config or {}).items() if key != "callbacks"}
        config = merge_configs(
            {"configurable": {"thread_id": attempt.request_id if attempt else "direct"}},
            own,
            self._options.get("config"),
        )
        if state is not None:
            config["configurable"]["thread_id"] = state["thread"]
        return config

    def _resumption(self, interrupts: list[str], answers: Sequence[Answer]) -> Command[Any] | None:
        if interrupts:
            values = map(self._options.get("resume", _resume_value), answers)
            return Command(resume=dict(zip(interrupts, values, strict=True)))
        for answer in answers:
            if not answer.approved:
                raise Permanent(f"{', '.join(answer.by)} stopped the graph before {', '.join(answer.asked['next'])}.")
            if answer.edited:
                raise Permanent("A breakpoint can be approved or rejected, but not edited. Use interrupt() for edits.")
        return None


def _resume_value(answer: Answer) -> Any:
    return answer.value if answer.approved and answer.edited else answer.approved


class _Watch(BaseCallbackHandler):
    """Counts innermost work only: a node that runs a subgraph or a tool is the same work as that."""

    run_inline = True

    def __init__(self) -> None:
        self.effects = Effects()
        self._nodes: set[str] = set()
        self._tools = 0

    def on_chain_start(self, *_: Any, tags: Any = None, metadata: Any = None, **__: Any) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        if is_node and metadata.get("langgraph_node") != START:
            place = metadata["langgraph_checkpoint_ns"]
            self._nodes.discard(place.rpartition("|")[0])
            self._nodes.add(place)
            self.effects.started = max(self._tools, len(self._nodes))

    def on_tool_start(self, *_: Any, **__: Any) -> None:
        self._tools += 1
        self.effects.started = max(self._tools, len(self._nodes))

    def on_tool_end(self, *_: Any, **__: Any) -> None:
        self.effects.any_finished = True


class _Usage(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.calls: list[model_calls.ModelCall] = []
        self._models: dict[UUID, str | None] = {}

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **__: Any) -> None:
        self._models[run_id] = (metadata or {}).get("ls_model_name")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        message = getattr(response.generations[0][0], "message", None) if any(response.generations[:1]) else None
        usage = getattr(message, "usage_metadata", None) or {}
        model = self._models.pop(run_id, None)
        self.calls.append(model_calls.ModelCall(model, usage.get("input_tokens", 0), usage.get("output_tokens", 0)))


def _inputs(graph: CompiledStateGraph[Any, Any, Any, Any]) -> dict[str, Any]:
    """A field with a reducer takes whatever the reducer does, such as a text for a list of messages."""
    schema = graph.builder.input_schema
    hints = get_type_hints(schema)
    return {
        name: _storable(hints.get(name, Any)) if isinstance(channel, LastValue) else Any
        for name, channel in graph.builder.schemas[schema].items()
    }


def _storable(hint: Any) -> Any:
    try:
        schema_of(hint, "validation")
    except TypeSpellingError:
        return Any
    return hint
