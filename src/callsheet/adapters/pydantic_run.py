"""Makes one Pydantic AI run of many turns, each of which is a new `Agent.iter`.

tests/adapters/test_run_state.py says what becomes of each field of the framework's run state.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import ModelRequest
from pydantic_ai._agent_graph import _first_run_id_index
from pydantic_ai._capability_state import _copy_adapter
from pydantic_ai._enqueue import PendingMessage
from pydantic_ai.capabilities import AbstractCapability, CapabilityState, Hooks
from pydantic_ai.capabilities._dynamic import ResolvedDynamicCapability
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.toolsets._dynamic import DynamicToolset

from callsheet.adapters.pydantic_values import differences
from callsheet.adapters.turn import current_turn
from callsheet.errors import Permanent

_ONCE_A_RUN = ("for_run", "for_run_step", "before_run", "wrap_run", "on_activate", "on_deactivate", "__aenter__")
_AT_THE_START = ("before_run", "wrap_run", "on_activate")  # the others of those only set something up
_AT_EACH_NODE = ("before_node_run", "wrap_node_run", "after_node_run")
_FIRST_TURN_ONLY = ("run_id", "conversation", "conversation_id", "compact", "deferred_tool_results")
_METADATA: TypeAdapter[Any] = TypeAdapter(dict[str, Any] | None)


@dataclass
class _Carried:
    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    run_id: str
    run_step: int
    seconds_left: float | None
    output_retries_used: int
    retries: dict[str, int]
    pending: list[PendingMessage]
    loads: ModelRequest  # whose parts load or unload capabilities
    values: dict[str, str] = field(default_factory=dict)  # as JSON, by the names that `Run._values` gives


_CARRIED = TypeAdapter(_Carried)


class Run:
    """What a run holds beyond its messages and usage."""

    def __init__(self, agent: Any, options: Mapping[str, Any], stored: str | None) -> None:
        self._carried = _CARRIED.validate_json(stored) if stored else None
        self.retries = dict(self._carried.retries) if self._carried else {}  # for the turn's first step to take
        roots = (agent.root_capability, agent.toolsets, options.get("capabilities"), options.get("toolsets"))
        self._shared = {id(each): each for part in _parts(roots) for each in (part, *vars(part).values())}

    def later_options(self, options: dict[str, Any]) -> dict[str, Any]:
        later = {key: value for key, value in options.items() if key not in _FIRST_TURN_ONLY}
        if later.get("workspace") == "new":  # the messages name it by now
            del later["workspace"]
        return later | ({"timeout": self._carried.seconds_left} if self._carried else {})

    async def begin(self, run: Any, *, is_first: bool) -> Any:
        """Gives the turn's first node after the prompt's."""
        self._state, self._deps = run.ctx.state, run.ctx.deps
        node, prompt, carried = run.next_node, self._deps.prompt, self._carried
        if carried:
            self._restore(carried)
        self._at_first = self._fields()
        if is_first:
            node = await run.next(node)
            current_turn().note_start(self._start_hooks(_AT_THE_START + _AT_EACH_NODE))
            return node
        current_turn().note_start(self._start_hooks(_AT_THE_START))
        # The prompt was given only for `ctx.prompt`, and the messages hold the system prompts.
        node.user_prompt, node.system_prompt_dynamic_functions = None, {}
        step = self._state.run_step
        if node.deferred_tool_results is None and self._state.message_history[-1].kind == "response":
            self._state.run_step -= 1  # the framework takes a stored reply for that of the next step
        node = await run._advance_graph(node)  # with no hooks, which have seen the prompt arrive
        self._state.run_step, self._deps.prompt = step, prompt
        return node

    def count_earlier_turns(self) -> None:
        """For `new_messages()`, which after each request would begin with this turn."""
        if self._carried:
            self._deps.new_message_index = _first_run_id_index(self._state.message_history, self._state.run_id)

    def _start_hooks(self, names: tuple[str, ...]) -> str | None:
        found = (f"{type(part).__name__}.{name}" for part in self._parts() for name in _hooks(part) if name in names)
        return next(found, None)

    def _restore(self, carried: _Carried) -> None:
        state, deps = self._state, self._deps
        state.run_id, state.run_step = carried.run_id, carried.run_step
        state.output_retries_used, deps.model_selected_for_step = carried.output_retries_used, None
        state.pending_messages[:0] = carried.pending
        state.pending_messages._capability_loads[:0] = carried.loads.parts
        declared = {name: (owner, each) for name, owner, each in self._declared()}
        for name, text in carried.values.items():
            if name == "ctx.metadata":
                state.metadata = _METADATA.validate_json(text)
            elif name in declared:
                owner, each = declared[name]
                deps.run_state.set(owner, each, _copy_adapter(each.factory).validate_json(text))
            else:
                raise Permanent(f"The agent no longer has {name}, which this run holds. Put it back, or start anew.")

    def dump(self) -> str:
        state, deadline, tools = self._state, self._deps.deadline, self._deps.tool_manager
        counts = tools.ctx.retries if tools.ctx else self.retries
        retries = Counter({name: n for name, n in counts.items() if name not in tools.succeeded_tools})
        retries |= Counter({name: counts.get(name, 0) + 1 for name in tools.failed_tools})
        carried = _Carried(
            state.run_id,
            state.run_step,
            deadline and (deadline - datetime.now(UTC)).total_seconds(),
            state.output_retries_used,
            dict(retries),
            list(state.pending_messages),
            ModelRequest(state.pending_messages._capability_loads),
            {name: text for name, text in self._values().items() if text is not None},
        )
        return _CARRIED.dump_json(carried).decode()

    def held(self) -> str | None:
        """What a new `Agent.iter` would lose or do again."""
        state, deps = self._state, self._deps
        held = {
            "its work in `ctx.in_flight`": deps.in_flight.live(),
            "a capability that is being unloaded": state.pending_messages.queued_capability_unloads(),
            "a request for compaction": state.compaction_requests.requested,
            "its submitted output": deps.run_submission,
            "its model selector": deps.model_selector,
            **{name: text is None for name, text in self._values().items()},
            **{f"what {type(part).__name__} sets up for a run": True for part in self._parts() if _acts_once(part)},
        }
        return self.changed() or next((name for name, is_held in held.items() if is_held), None)

    def changed(self) -> str | None:
        """What the run has changed in this turn, and cannot store."""
        changed = (name for name, now in self._fields().items() if now != self._at_first.get(name, now))
        unstored = [name for name, text in self._values().items() if text is None]
        names = [name for name in changed if name != "ctx.metadata" or name in unstored]
        return next(iter(names + [name for name in unstored if name != "ctx.metadata"]), None)

    async def drain(self) -> None:
        """As the framework does before it stops for a person."""
        work = self._deps.in_flight
        while waiting := work._draining():
            await waiting[0].wait()
        work._raise_failure()

    def _parts(self) -> list[Any]:
        return _parts((self._deps.root_capability, self._deps.tool_manager.toolset))

    def _fields(self) -> dict[str, str]:
        """Those of the user's objects that were made for this run."""
        found = {"ctx.metadata": repr(self._state.metadata)}
        for part in self._parts():
            if id(part) not in self._shared and _users_classes(part):
                for key, value in vars(part).items():
                    if not (_parts([value]) or (isinstance(value, list | dict | set) and id(value) in self._shared)):
                        name = f"{type(part).__name__}.{key}"
                        found[name] = found.get(name, "") + repr(getattr(value, "__dict__", value))
        return found

    def _declared(self) -> Iterator[tuple[str, Any, CapabilityState[Any]]]:
        seen: Counter[str] = Counter()
        for part in self._parts():
            for each in (each for kind in _users_classes(part) for each in vars(kind).values()):
                if isinstance(each, CapabilityState):
                    seen[name := each._label + (f" of '{part.id}'" if part.id else "")] += 1
                    yield name + (f" ({seen[name]})" if seen[name] > 1 else ""), part, each

    def _values(self) -> dict[str, str | None]:
        """None for one that would not come back as it is."""
        store = self._deps.run_state
        names = {(id(store._owner(owner, each)), each): name for name, owner, each in self._declared()}
        found = {"ctx.metadata": _dumped(self._state.metadata, None)}
        for owner, values in store._values.values():
            for each, value in values.items():
                if name := names.get((id(owner), each)):
                    found[name] = _dumped(value, each)
                elif _users_classes(owner):  # the framework's own lasts for one request
                    found[each._label] = None
        return found


def _dumped(value: Any, state: CapabilityState[Any] | None) -> str | None:
    with suppress(Exception):  # of a type that Pydantic does not know, or of the user's validators
        adapter = _copy_adapter(state.factory) if state else _METADATA
        back = adapter.validate_json(text := adapter.dump_json(value, warnings="error"))
        if not any(differences(value, back)):
            return text.decode()
    return None


def _parts(roots: Iterable[Any]) -> list[Any]:
    """Capabilities and toolsets, with all that they hold. The framework's own visitors leave out wrappers."""
    found: dict[int, Any] = {}
    queue = list(roots)
    for each in queue:
        if isinstance(each, list | tuple):
            queue += (item for item in each if isinstance(item, AbstractCapability | AbstractToolset))
        elif isinstance(each, AbstractCapability | AbstractToolset) and id(each) not in found:
            found[id(each)] = each
            queue += vars(each).values()
    return list(found.values())


def _users_classes(part: object) -> list[type]:
    others = ("pydantic_ai", "callsheet", "builtins", "abc", "typing")
    return [kind for kind in type(part).__mro__ if kind.__module__.partition(".")[0] not in others]


def _hooks(part: Any) -> list[str]:
    names = [name for kind in _users_classes(part) for name in vars(kind)]
    if isinstance(part, Hooks):
        names += (name for name, hooks in part._registry.items() if hooks)
    return names


def _acts_once(part: Any) -> bool:
    is_made = isinstance(part, ResolvedDynamicCapability) or (
        isinstance(part, DynamicToolset) and not part.per_run_step
    )
    return is_made or any(name in _ONCE_A_RUN for name in _hooks(part))
