"""Halts a graph that comes back from a pause and is about to do again what it had done.

LangGraph finds finished work by its namespace, which a retry, a subgraph with no checkpointer or another order of calls
changes. So each piece of work also has a trail: what ran it, its name, and its step or its number among the calls of
that name. The next round of a loop, or a model's next call of the same tool, has another trail.

What LangGraph does find, it takes up whatever the call is now given. So that is compared too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from langgraph.pregel._loop import PregelLoop

from callsheet.adapters.effects import Effects, Work
from callsheet.adapters.turn import Turn, intercepts
from callsheet.flow.values import Json, digest

_ADVICE = "Put the work and the interrupt() in successive nodes of the outermost graph"


class Replays:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._trails: dict[Work, str] = {}
        self._steps: dict[Work, tuple[str, int]] = {}  # for each node, the trail of its graph, and its step
        self._called: dict[Hashable, str] = {}  # the trail of each graph, by its run, and of each task, by its place
        self._counts: Counter[tuple[Work | None, Hashable]] = Counter()
        self._done: dict[str, str | None] = {}  # by trail: the key that gives the work its request id
        self._reached: dict[str, int] = {}  # by a graph's trail: the last step that had an effect
        self._given: dict[str, str] = {}  # by place: what the graph or task there was called with
        self._callers: dict[str, Work | None] = {}  # by place: the last to call a graph or task there

    def resume(self, kept: Json) -> None:
        self._done, self._reached = dict(kept.get("done", {})), dict(kept.get("reached", {}))
        self._given = dict(kept.get("given", {}))

    def dump(self) -> Json:
        """What must not start again after this pause, or any that follows in the same super-step."""
        done, reached = dict(self._done), dict(self._reached)
        latest = {trail: work for work, trail in list(self._trails.items())} if self._effects.is_write() else {}
        refused: dict[str, list[str]] = {}  # the tasks and nodes, by the trail of the code that went on without them
        for work, trail in list(self._trails.items()):
            if latest.get(trail) is not work or work.state == "paused":
                continue
            callers = [self._trails[each] for each in work.line() if each.is_effect and each in self._trails]
            if work.state == "refused" and not work.name.startswith("tool "):
                if caller := next((each for each in callers if each != trail), None):
                    refused.setdefault(caller, []).append(trail)
            elif work.state != "refused" and work.is_effect:
                done[trail] = _owner(work)
                done |= {replaced: None for caller in callers[1:] for replaced in refused.pop(caller, ())}
                for graph, step in (self._steps[each] for each in work.line() if each in self._steps):
                    reached[graph] = max(step, reached.get(graph, step))
        return {"done": done, "reached": reached, "given": dict(self._given)}

    def note_call(self, id: Hashable, caller: Work | None, name: Hashable) -> None:
        """`caller` runs a graph or a task. It counts even if LangGraph has its result, and starts nothing."""
        self._called[id] = self._next(caller, name)

    def require_same_input(self, place: str, caller: Work | None, name: str, given: str, *, is_found: bool) -> None:
        """`is_found` if LangGraph is about to take up what it has stored at `place`."""
        place = _trail(name, place)  # a task shares its namespace with its first subgraph
        if is_found and self._given.get(place, given) != given:
            self._effects.halt(
                f"{caller.name if caller else 'the graph'} called {name} with other input than before the approval, "
                "and LangGraph was about to take it for the earlier call. Work out the input, and the order of the "
                "calls, in an earlier node"
            )
            self._effects.require_no_doubt()
        # Calls at once of a graph with checkpointer=True write over each other, so neither can be taken up.
        other, self._callers[place] = self._callers.get(place), caller
        is_shared = other is not None and other is not caller and other.state in ("running", "paused")
        self._given[place] = "" if is_shared else given

    def begin_node(self, node: Work, graph: Hashable, step: int, path: Any) -> None:
        within = self._called.get(graph) or self._next(node.parent, "graph")
        self._steps[node] = within, step
        self._begin(node, _trail(within, node.name, step, path), is_behind=step < self._reached.get(within, step))

    def begin_task(self, task: Work, place: str) -> None:
        self._begin(task, self._called.get(place) or self._next(task.parent, task.name))

    def begin_tool(self, tool: Work, number: Hashable | None) -> None:
        """`number` is that of a ToolNode's call, which counts those that are kept too."""
        within = tool.parent
        self._begin(tool, _trail(self._of(within), tool.name, number) if number else self._next(within, tool.name))

    def _begin(self, work: Work, trail: str, *, is_behind: bool = False) -> None:
        self._trails[work] = trail
        owner = _owner(work)
        has_same_id = self._effects.idempotent and owner is not None and self._done.get(trail) == owner
        if (trail in self._done or is_behind) and not has_same_id:
            work.state = "refused"
            self._effects.halt(
                f"{work.name} had run before the approval, and LangGraph was about to run it again. {_ADVICE}"
            )
            self._effects.require_no_doubt()

    def _next(self, caller: Work | None, name: Hashable) -> str:
        """A caller that is run again counts from the start, as it will after a pause."""
        caller = self._known(caller)
        self._counts[caller, name] += 1
        return _trail(self._of(caller), name, self._counts[caller, name])

    def _known(self, work: Work | None) -> Work | None:
        return next(filter(self._trails.__contains__, work.line()), None) if work else None

    def _of(self, work: Work | None) -> str:
        return self._trails[known] if (known := self._known(work)) else ""


def _trail(*parts: Any) -> str:
    return digest(repr(parts).encode())


def _owner(work: Work) -> str | None:
    return next((each.key for each in reversed(list(work.line())) if each.is_effect), None)


@intercepts(PregelLoop, "_resume_error_handlers_if_applicable")
def _resume_handlers(_: Turn, original: Callable[..., None], loop: PregelLoop) -> None:
    """LangGraph stores what an `error_handler` returned, but looks for that before it has the handler's task."""
    known = set(loop.tasks)
    original(loop)
    loop._reapply_writes_to_succeeded_nodes({id: task for id, task in loop.tasks.items() if id not in known})
