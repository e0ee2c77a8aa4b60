"""What an answer gives to an `interrupt`, which must ask the question that was put.

LangGraph runs a node again to resume it, and gives `interrupt` the answer whatever it now asks.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from langgraph import config, types
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINT_NS, CONFIG_KEY_SCRATCHPAD
from langgraph.errors import GraphInterrupt

from callsheet.adapters import graph_signed, graph_tools, graph_watch
from callsheet.adapters.arguments import as_given, schema_misfit
from callsheet.adapters.interface import Answer
from callsheet.adapters.turn import Turn, intercepts
from callsheet.errors import Permanent
from callsheet.flow.values import Json, comparable, encode

_DECISIONS = ("approve", "edit", "reject", "respond")
_RESPONSES = '{"responses": {KEY: {"action": "accept", "content": {...}}}}'

_current: ContextVar[_Questions | None] = ContextVar("callsheet.questions", default=None)


def resume_value(answer: Answer) -> Any:
    """LangChain's HumanInTheLoopMiddleware takes decisions. An edit may also be those, as it would take them."""
    is_bare = isinstance(answer.value, dict) and not answer.value.keys() & {"action_requests", "args"}
    if answer.approved and answer.edited and len(answer.by) > 1 and is_bare and graph_signed.calls_in(answer.asked):
        raise Permanent("Add the decision to what is shown, and not in its place, so that each approver sees the call.")
    match answer.asked, answer.value if answer.approved else answer.asked:
        case {"action_requests": [*asked], "review_configs": [*reviews]}, left:
            given = left.get("decisions", left.get("action_requests")) if isinstance(left, dict) else None
            if not isinstance(given, list) or len(given) != len(asked):
                raise Permanent(f"An edit must keep all {len(asked)} action_requests, or give 'decisions' for them.")
            if "decisions" in left and left.get("action_requests", asked) != asked:
                raise Permanent("Give 'decisions' or edit the action_requests, not both.")
            allowed = [review["allowed_decisions"] for review in reviews]
            return {"decisions": [_decision(answer, *each) for each in zip(asked, given, allowed, strict=True)]}
        case {"type": "tool_approval", "tool_call_id": _, "name": _, "args": _}, left:
            return _decision(answer, answer.asked, left)
        case {"type": "mcp_elicitation", "requests": [*requests]}, left:
            if not (answer.approved and answer.edited):
                return {"responses": {each["key"]: _response(answer, each) for each in requests}}
            given = left.get("responses") if isinstance(left, dict) else None
            if not isinstance(given, dict) or any(each["key"] not in given for each in requests):
                raise Permanent(f"An answer to an MCP server needs a response to each request, as in {_RESPONSES}.")
    return answer.value if answer.approved and answer.edited else answer.approved


def _response(answer: Answer, request: Json) -> Json:
    """To a question of an MCP server. A plain approval fills in no form."""
    if not answer.approved:
        return {"action": "decline"}
    if needed := request.get("requested_schema", {}).get("required"):
        raise Permanent(f"The MCP server asks for {', '.join(needed)}. Approve with a value, as in {_RESPONSES}.")
    return {"action": "accept"} | ({"content": {}} if request["mode"] == "form" else {})


def require_allowed(answer: Answer, resumed: Any, schema: Json) -> None:
    """In `per_call` mode, the middleware tells of its allowed_decisions only by the schema of the answer."""
    match answer.asked, resumed:
        case {"type": "tool_approval", "name": name}, {"type": "approve" | "reject" as decision}:
            if schema and schema_misfit(schema, {"type": decision}):
                raise Permanent(f"The allowed_decisions of '{name}' do not include {decision}.")


def _decision(answer: Answer, asked: Json, left: Json, allowed: Sequence[str] = _DECISIONS) -> Json:
    decision: dict[str, Any]
    name = asked["name"]
    if not answer.approved:
        decision = {"type": "reject"} | ({"message": answer.comment} if answer.comment else {})
    elif isinstance(left, dict) and left.get("type") in _DECISIONS:
        decision = left
        if left["type"] == "edit":  # which no level's `when` would see
            raise Permanent(f"To edit the call of '{name}', change its 'args' where they are shown.")
        if (left.get("name", name), left.get("args", asked["args"])) != (name, asked["args"]):
            raise Permanent(f"Give a decision on the call of '{name}' or edit its 'args', not both.")
        if left["type"] == "respond" and not isinstance(left.get("message"), str):
            raise Permanent(f"A response in place of the call of '{name}' needs a 'message'.")
    elif not (isinstance(left, dict) and isinstance(left.get("name"), str) and isinstance(left.get("args"), dict)):
        raise Permanent(f"An edit of the call of '{name}' must keep its 'name' and its 'args'.")
    elif (left["name"], left["args"]) == (name, asked["args"]):
        decision = {"type": "approve"}
    else:
        for key, value in left["args"].items():
            if isinstance(value, str) and isinstance(asked["args"].get(key), int | float):
                raise Permanent(f"The argument '{key}' of '{name}' is not text. Give it without quotes.")
        decision = {"type": "edit", "edited_action": {"name": left["name"], "args": left["args"]}}
    if decision["type"] not in allowed:
        raise Permanent(f"The allowed_decisions of '{name}' are {', '.join(allowed)}, not {decision['type']}.")
    return decision


@dataclass
class _Questions:
    answered: dict[str, str]  # what each interrupt asked, by its id
    scratchpads: list[Any] = field(default_factory=list)  # one entry for each call of `interrupt` so far


@contextmanager
def answering(asked: dict[str, Json]) -> Iterator[None]:
    token = _current.set(_Questions({id: comparable(encode(each)) for id, each in asked.items()}) if asked else None)
    try:
        yield
    finally:
        _current.reset(token)


@intercepts(config, "get_config")
def _get_config(_: Turn, original: Callable[[], Any]) -> Any:
    """Nodes hold `interrupt` itself by name, so its first call is the only place where its value can be seen."""
    found, questions = original(), _current.get()
    if questions is not None:
        callers = (frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), 3))
        if frame := next((each for each in callers if each.f_code is types.interrupt.__code__), None):
            _require_as_asked(questions, found["configurable"], frame.f_locals["value"])
    return found


def _require_as_asked(questions: _Questions, given: dict[str, Any], value: Any) -> None:
    scratchpad = given[CONFIG_KEY_SCRATCHPAD]
    index = sum(each is scratchpad for each in questions.scratchpads)
    questions.scratchpads.append(scratchpad)
    places = filter(None, (given[CONFIG_KEY_CHECKPOINT_NS], given.get(graph_tools.CALL_KEY)))
    id = next(filter(questions.answered.__contains__, (types._interrupt_id(place, index) for place in places)), None)
    if id is None or index >= len(scratchpad.resume):
        return
    shown = graph_signed.shown(value)
    if calls := graph_tools.current_calls():
        calls.unread.pop(id, None)
        calls.signed.update(graph_signed.sign(value, shown, calls.answers.get(id), given))
    if (asks := comparable(encode(as_given(shown)))) != questions.answered[id]:
        raise Permanent(
            f"interrupt() now asks about {asks:.200}, which is not what was approved. LangGraph runs a node again to "
            "resume it, so work the value out in an earlier node."
        )


@intercepts(GraphInterrupt, "__init__")
def _ask(_: Turn, original: Callable[..., None], raised: GraphInterrupt, *args: Any, **options: Any) -> None:
    """No callback hears of a question that the node itself catches."""
    original(raised, *args, **options)
    callers = (frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), 3))
    if any(each.f_code is types.interrupt.__code__ for each in callers) and (watch := graph_watch.of_caller()):
        [question] = raised.args[0]
        question.value = graph_signed.shown(question.value)
        watch.note_question(watch.around_caller(), raised)
