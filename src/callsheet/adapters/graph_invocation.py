"""One invocation of a graph, spread over turns.

Each turn is a new invocation to LangGraph. So what an invocation holds outside its checkpoints is carried over here,
and a turn does not end while there is something that cannot be carried.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from langgraph._internal._constants import (
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_RESUMING,
    TASKS,
)
from langgraph._internal._typing import MISSING
from langgraph.channels import UntrackedValue
from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError
from langgraph.pregel._io import read_channels
from langgraph.pregel._loop import PregelLoop
from langgraph.runtime import RunControl
from langgraph.types import Interrupt

from callsheet.adapters.arguments import as_given
from callsheet.adapters.graph_saver import TurnSaver
from callsheet.adapters.graph_values import ExactSerializer
from callsheet.adapters.turn import Turn, current_turn, intercepts
from callsheet.errors import Permanent
from callsheet.flow.values import Json, JsonObject

# Of LangChain's limit middleware. Any other untracked value may be a secret or a live resource, and is never stored.
_COUNTS = ("run_model_call_count", "run_tool_call_count")
_FIRST_STEP = -1


class Invocation:
    """`carried` is what the turn before gave, or None if the invocation begins with this turn."""

    def __init__(self, serde: ExactSerializer, saved: str | None, carried: JsonObject | None) -> None:
        self.saver = _Saver(saved, serde, self._after_step)
        self.saver.invocation = self
        self.output: Any = None
        self.breakpoints: dict[tuple[str, ...], Json] = {}  # what each graph or subgraph that stopped at one will run
        self.interrupts: Sequence[Interrupt] = ()  # with which the outermost graph stopped
        self._serde, self._carried = serde, carried
        self._control = RunControl()
        effects = current_turn().effects
        self._attempt = effects.attempt
        # A repeat must make the same calls, so they are stored before they run.
        self.saver.keeps_first_sends = effects.idempotent and effects.is_write() is not False
        self._is_abandoned = False
        self._loop: Any = None
        self._began = _FIRST_STEP

    async def run(self, graph: Any, given: Any, config: Any, context: Any) -> Literal["done", "unfinished", "asking"]:
        if (self._carried or {}).get("is_abandoned"):
            raise Permanent(
                "The graph was cancelled while it held an UntrackedValue, and cannot go on without it. Start a new run."
            )
        earlier = (self._carried or {}).get("output")
        options = {"stream_mode": "values", "output_keys": graph.output_channels, "durability": "sync"}
        try:
            async for values in graph.astream(given, config, context=context, control=self._control, **options):
                # The first is only the state that this turn began with.
                self.output, earlier = values if earlier is None else self._serde.from_json(earlier), None
        except GraphDrained:
            return "unfinished"
        except GraphRecursionError:
            if self._loop.status != "out_of_steps":  # a subgraph's
                raise
            if self._control.drain_requested:  # failing a turn later keeps a retry off this step
                return "unfinished"
            limit = self._loop.config["recursion_limit"]
            raise Permanent(f"The graph reached its recursion_limit of {limit} without finishing.") from None
        return "done" if self._loop.status == "done" else "asking"

    def carried(self) -> JsonObject:
        if self._is_abandoned:
            return {"is_abandoned": True}
        carried = {"began": self._began, "untracked": self._serde.to_json(self._untracked())}
        # The output is the state after the last step that wrote to it, and an ephemeral value may have gone since.
        if self.output is None or (isinstance(self.output, dict) and self.output.keys() != self._loop.output.keys()):
            carried["output"] = self._serde.to_json(self.output)
        return carried

    def enter(self, loop: PregelLoop) -> None:
        self._loop, self._began = loop, loop.step
        self.saver.follow(loop.channels)
        # Subgraphs would inherit "sync", with which one that has checkpointer=False crashes.
        loop.config["configurable"].pop(CONFIG_KEY_DURABILITY)

    def go_on(self, loop: PregelLoop) -> None:
        if self._carried is None:
            return
        self._began = self._carried.get("began", _FIRST_STEP)
        loop.stop -= loop.step - self._began  # which the recursion limit, RemainingSteps and IsLastStep count to
        if untracked := self._carried.get("untracked"):
            for key, value in self._serde.from_json(untracked).items():
                loop.channels[key].update([value])
        # Or a subgraph that keeps its state would take its last call for one to resume, and ignore its input.
        loop.config["configurable"].pop(CONFIG_KEY_RESUMING)

    def note_breakpoint(self, loop: PregelLoop) -> None:
        tracked = {key: each for key, each in loop.channels.items() if not isinstance(each, UntrackedValue)}
        keys = loop.stream_keys
        state = read_channels(tracked, keys if isinstance(keys, str) else [key for key in keys if key in tracked])
        shown = {"next": [task.name for task in loop.tasks.values()], "state": state}
        if sends := loop.checkpoint["channel_values"].get(TASKS):  # which those nodes get in place of the state
            shown["sends"] = [{"node": send.node, "arg": send.arg} for send in sends]
        if loop.tasks or loop.is_nested:
            self.breakpoints[loop.checkpoint_ns] = as_given(shown)

    def _after_step(self, stored: dict[str, Any]) -> None:
        sends = zip(stored.get(TASKS, ()), self._loop.channels[TASKS].checkpoint(), strict=True)
        is_cut = any(kept is not sent and len(kept.arg) != len(sent.arg) for kept, sent in sends)  # of untracked keys
        if not is_cut and all(value is None or key in _COUNTS for key, value in self._untracked().items()):
            self._control.request_drain()
        elif self._attempt and self._attempt.cancel_requested:
            self._is_abandoned = True
            self._control.request_drain()

    def _untracked(self) -> dict[str, Any]:
        channels = self.saver.channels.items()
        return {key: each.get() for key, each in channels if each.is_available() and each.checkpoint() is MISSING}


class _Saver(TurnSaver):
    invocation: Invocation


@intercepts(PregelLoop, "_first")
def _first(_: Turn, original: Callable[..., Any], loop: PregelLoop, **given: Any) -> Any:
    """The loop has just read its checkpoint, and has not yet run a step."""
    if loop.is_nested or not isinstance(loop.checkpointer, _Saver):
        return original(loop, **given)
    loop.checkpointer.invocation.enter(loop)
    updated = original(loop, **given)
    loop.checkpointer.invocation.go_on(loop)
    return updated


@intercepts(PregelLoop, "_suppress_interrupt")
def _leave(_: Turn, original: Callable[..., Any], loop: PregelLoop, *raised: Any) -> Any:
    """A graph's snapshot does not tell of a breakpoint in a subgraph that a node or tool runs."""
    if isinstance(loop.checkpointer, _Saver) and loop.status in ("interrupt_before", "interrupt_after"):
        loop.checkpointer.invocation.note_breakpoint(loop)
    if isinstance(loop.checkpointer, _Saver) and not loop.is_nested and isinstance(raised[1], GraphInterrupt):
        loop.checkpointer.invocation.interrupts = raised[1].args[0]
    return original(loop, *raised)
