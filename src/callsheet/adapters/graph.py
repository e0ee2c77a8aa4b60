"""A LangGraph graph. A turn is one super-step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, get_type_hints

from langgraph._internal._config import merge_configs
from langgraph.channels import LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.state import CompiledStateGraph, StateGraph
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from callsheet.adapters import graph_interrupts, graph_middleware, graph_signed, graph_tools, graph_watch, model_calls
from callsheet.adapters.arguments import as_given
from callsheet.adapters.graph_invocation import Invocation
from callsheet.adapters.graph_values import ExactSerializer
from callsheet.adapters.interface import Answer, Done, Pause
from callsheet.adapters.turn import Framework, current_turn
from callsheet.errors import Permanent
from callsheet.executors.context import current
from callsheet.flow.contract import Contract
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.types import TypeSpellingError, schema_of
from callsheet.flow.values import Json, Violation

_OPTIONS = ("config", "context", "resume")


class Graph(Framework):
    reports_cost = False

    def __init__(self, graph: object, options: Mapping[str, Any]) -> None:
        compiled = graph.compile() if isinstance(graph, StateGraph) else graph
        if not isinstance(compiled, CompiledStateGraph):
            raise BadDefinition(f"adapt() takes a LangGraph StateGraph, compiled or not, not {type(graph).__name__}.")
        if unknown := options.keys() - _OPTIONS:
            raise BadDefinition(f"A graph has no option '{min(unknown)}'. Use: {', '.join(_OPTIONS)}.")
        thread = merge_configs(compiled.config, options.get("config"))["configurable"].get("thread_id")
        if compiled.checkpointer and thread is not None:
            raise BadDefinition(
                f"The graph would not remember thread {thread!r}: an adapted graph neither reads nor writes its own "
                "checkpointer. Compile it without one, and pass what it must remember as an input."
            )
        graph_middleware.require_async(compiled)
        self._graph = compiled
        self._options = options
        self._needs_history = any(isinstance(channel, DeltaChannel) for channel in compiled.channels.values())
        self.name = None if compiled.name == "LangGraph" else compiled.name
        self.inputs = _inputs(compiled)
        self.optional = frozenset(self.inputs)

    async def advance(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer]) -> Done | Pause:
        work, models = graph_watch.callbacks(current_turn(), self._graph)
        config = merge_configs(self._config(state), {"callbacks": [work, models]})
        serde = ExactSerializer(_own_serializer(self._graph))
        effects, ids = current_turn().effects, current_turn().request_ids.by_key
        ids.update((state or {}).get("ids", {}))
        effects.resume((state or {}).get("begun", ()))
        work.endings.resume((state or {}).get("unheard", ()))
        work.replays.resume((state or {}).get("replays", {}))
        # To LangGraph too, what follows an answer is a new invocation.
        invocation = Invocation(serde, state and state["saved"], None if state is None or answers else state)
        saver = invocation.saver
        graph = self._graph.copy({"checkpointer": saver})
        kept: dict[str, Any] = {"thread": config["configurable"]["thread_id"], "asked": []}
        context = self._options.get("context", model_calls.engine_deps() if graph.context_schema else None)
        answered = _answered(state, answers)
        resumed = {id: self._resume_value(Answer(**answer)) for id, answer in (answered or {}).items()}
        calls = graph_tools.ToolCalls(serde, state or {}, resumed)
        given = inputs if state is None else self._resumption(state["asked"], answers)
        questions = {id: answer["asked"] for id, answer in (answered or {}).items()}
        for id, answer in zip(state["asked"] if questions else (), answers, strict=False):
            graph_interrupts.require_allowed(answer, resumed[id], state.get("schemas", {}).get(id))
            if answer.edited or not answer.approved:
                calls.unread[id] = answer.asked
        keeping = graph_tools.keeping(None if answered is None else calls)
        with keeping, graph_interrupts.answering(questions), graph_watch.apart():
            ending = await invocation.run(graph, given, config, context)
            if ending != "asking":
                graph_tools.require_read(effects)
        if ending == "unfinished":
            if not self._needs_history:
                saver.forget_history()
            kept |= {"saved": saver.dump()} | ({"signed": calls.signed} if calls.signed else {})
            return Pause(kept | invocation.carried(), leads_on=not models.has_called_tools)
        if ending == "done":
            return Done(invocation.output)
        snapshot = await graph.aget_state(config)
        listed = {each.id for each in snapshot.interrupts}  # which leaves out those of an `error_handler`
        interrupts = [*snapshot.interrupts, *(each for each in invocation.interrupts if each.id not in listed)]
        asked, shown = [each.id for each in interrupts], [each.value for each in interrupts]
        shown += [breakpoint for _, breakpoint in sorted(invocation.breakpoints.items())]  # any answer would pass them
        if not shown and snapshot.next:
            raise Permanent(
                f"A subgraph in {', '.join(snapshot.next)} stopped at a breakpoint, and has no checkpoint to go on "
                "from. Compile it without checkpointer=False."
            )
        if not shown:
            return Done(invocation.output)
        kept |= {"saved": saver.dump(), "asked": asked, "answered": answered} | calls.dump()
        kept["schemas"] = {each.id: each.response_schema for each in interrupts if each.response_schema}
        kept |= {
            "begun": effects.begun(),
            "ids": ids,
            "unheard": work.endings.unheard(),
            "replays": work.replays.dump(),
        }
        return Pause(kept, as_given(shown), leads_on=not models.has_called_tools)

    def objection(self, state: Json, index: int, answer: Answer) -> str | None:
        if index >= len(state["asked"]):
            return "A breakpoint can be approved or rejected, but not edited. Use interrupt() for edits."
        try:
            resumed = to_jsonable_python(self._resume_value(answer), fallback=str)
            Contract(state.get("schemas", {}).get(state["asked"][index], {})).admit(resumed, "the answer")
        except (Permanent, Violation, ValueError, LookupError, TypeError) as error:  # also from the user's `resume`
            return str(error)
        return graph_signed.objection(self._graph, resumed)

    def _resume_value(self, answer: Answer) -> Any:
        """A rejection has no value, or `if interrupt(...)` would take what was shown for a yes."""
        resume = self._options.get("resume", graph_interrupts.resume_value)
        return resume(answer if answer.approved else replace(answer, value=False))

    def _config(self, state: Json) -> Any:
        attempt = current.get(None)
        own: Any = {key: value for key, value in (self._graph.config or {}).items() if key != "callbacks"}
        config = merge_configs(
            {"configurable": {"thread_id": attempt.command.request_id if attempt else "direct"}},
            own,
            self._options.get("config"),
        )
        if state is not None:
            config["configurable"]["thread_id"] = state["thread"]
        return config

    def _resumption(self, interrupts: list[str], answers: Sequence[Answer]) -> Command[Any] | None:
        for answer in answers[len(interrupts) :]:  # to breakpoints
            if not answer.approved:
                nodes = ", ".join(answer.asked["next"]) or "its next node"
                raise Permanent(f"{', '.join(answer.by)} stopped the graph before {nodes}.")
        resume = dict(zip(interrupts, map(self._resume_value, answers), strict=False))
        return Command(resume=resume) if resume else None


def _own_serializer(graph: Any) -> Any:
    return getattr(graph._apply_checkpointer_allowlist(graph.checkpointer), "serde", None)


def _answered(state: Json, answers: Sequence[Answer]) -> dict[str, Any] | None:
    """The answers to this super-step's interrupts so far, by id. None if LangGraph alone has kept track of them."""
    if not state or not (state["asked"] or state.get("answered")):
        return {}
    if state.get("answered") is None:
        return None
    return {**state["answered"], **{id: asdict(answer) for id, answer in zip(state["asked"], answers, strict=False)}}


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
