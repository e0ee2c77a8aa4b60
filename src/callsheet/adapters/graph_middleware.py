"""LangChain's middleware: refuses what could not run async, and sees the errors that other middleware would hide."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import CellType
from typing import Any

from langgraph.prebuilt import ToolNode

from callsheet.adapters.effects import causes
from callsheet.adapters.graph_nodes import is_prebuilt
from callsheet.adapters.turn import Turn, running_turn
from callsheet.flow.signatures import BadDefinition

_MISSING = ("AgentMiddleware.awrap_model_call", "AgentMiddleware.awrap_tool_call")  # these only raise
_TOOL_WRAPPERS = ("_wrap_tool_call", "_awrap_tool_call")
_CHAINING = ("langchain.", "langsmith.")
_WATCHED = "_callsheet_is_watched"


def require_async(graph: Any) -> None:
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        for node in getattr(each, "nodes", {}).values():
            wrappers = getattr(node.bound, "afunc", None), getattr(node.bound, "_awrap_tool_call", None)
            for cell in _methods_behind(*wrappers):
                if (method := cell.cell_contents).__qualname__ in _MISSING:
                    raise BadDefinition(
                        f"Middleware '{method.__self__.name}' has only a sync {method.__name__[1:]}, and an adapted "
                        f"graph runs async. Make the function `async def`, or give the class an {method.__name__}."
                    )


def watch(node: Any) -> None:
    """No callback hears of middleware, so each is wrapped where `node` keeps it."""
    if not (is_prebuilt(node) or isinstance(node, ToolNode)) or vars(node).get(_WATCHED):
        return
    for cell in _methods_behind(*map(vars(node).get, ("func", "afunc", *_TOOL_WRAPPERS))):
        owner: Any = getattr(method := cell.cell_contents, "__self__", None)  # another thread may have wrapped it
        if hasattr(owner, "wrap_tool_call") and method.__qualname__ not in _MISSING:
            cell.cell_contents = _watched(method, f"middleware '{owner.name}'")
    for name in _TOOL_WRAPPERS:  # a ToolNode may be given one of the user's own
        if (wrapper := vars(node).get(name)) and not _is_chaining(wrapper):
            setattr(node, name, _watched(wrapper, name[1:], is_async=name == "_awrap_tool_call"))
    vars(node)[_WATCHED] = True


def _watched(wrapper: Callable[..., Any], name: str, *, is_async: bool = False) -> Callable[..., Any]:
    @wraps(wrapper)
    def watched(request: Any, handler: Callable[[Any], Any]) -> Any:
        def handle(request: Any) -> Any:
            with _noting(passed):
                return handler(request)

        with _blaming(running_turn(), name) as passed:
            return wrapper(request, handle)

    @wraps(wrapper)
    async def awatched(request: Any, handler: Callable[[Any], Any]) -> Any:
        async def handle(request: Any) -> Any:
            with _noting(passed):
                return await handler(request)

        with _blaming(running_turn(), name) as passed:
            return await wrapper(request, handle)

    return awatched if is_async or inspect.iscoroutinefunction(wrapper) else watched


@contextmanager
def _noting(passed: list[BaseException]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        passed.append(error)
        raise


@contextmanager
def _blaming(turn: Turn | None, name: str) -> Iterator[list[BaseException]]:
    """Gives a list for the errors of what the middleware wraps, which are not its own."""
    passed: list[BaseException] = []
    is_chosen = bool(turn and turn.effects.has_replied)
    if turn and not turn.effects.idempotent:
        turn.effects.require_no_doubt()
    try:
        yield passed
    except Exception as error:
        if turn and not any(map(passed.__contains__, causes(error))):
            turn.fail_hook(name, error, is_chosen=is_chosen)
        raise


def _is_chaining(function: Any) -> bool:
    return inspect.isfunction(function) and function.__globals__.get("__name__", "").startswith(_CHAINING)


def _methods_behind(*functions: Any) -> Iterator[CellType]:
    """`create_agent` keeps its middleware only in the closures that it has chained together."""
    found = list(functions)
    for each in found:
        for cell in (each.__closure__ or ()) if _is_chaining(each) else ():
            with suppress(ValueError):  # an empty cell
                if inspect.ismethod(cell.cell_contents):
                    yield cell
                elif not any(cell.cell_contents is seen for seen in found):
                    found.append(cell.cell_contents)
