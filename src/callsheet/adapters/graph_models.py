"""Admits, counts and checks the requests that LangChain's models make in a turn."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langchain_core.outputs import LLMResult

from callsheet.adapters import model_calls
from callsheet.adapters.effects import Work
from callsheet.adapters.turn import ModelRequest, Turn, intercepts

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_UNFINISHED = ("incomplete", "failed", "cancelled")  # a status of the Responses API
_PARTIAL_REPLIES = " If the graph deals with such replies, give the node or model metadata={'partial_replies': True}."

_is_async_call = ContextVar("callsheet.is_async_call", default=False)


class ModelWatch(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self, turn: Turn, *, is_of_a_graph: bool) -> None:
        self.turn, self._is_of_a_graph = turn, is_of_a_graph
        self.has_called_tools = False
        self._metadata: dict[UUID, dict[str, Any]] = {}
        self._hosting: dict[UUID, ModelRequest | None] = {}  # the requests that offer a hosted tool

    def begin(self, run_id: UUID) -> None:
        self.turn.require_may_ask(_nested(self.turn) if self._is_of_a_graph else self.turn.work)
        if run_id in self._hosting:
            self._hosting[run_id] = ModelRequest(self.turn, run_id, self.turn.begin("a hosted tool", self.turn.work))

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: Any = None, **given: Any) -> None:
        self._metadata[run_id] = metadata or {}
        if any(map(_is_hosted, (given.get("invocation_params") or {}).get("tools") or ())):
            self._hosting[run_id] = None
        if _is_async_call.get():
            return
        allowance = self.turn.allowance
        try:
            if allowance.is_limited:
                allowance.admit_in_thread(run_id, may_wait=asyncio._get_running_loop() is None)
            self.begin(run_id)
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
        if request := self._hosting.pop(run_id, None):
            request.end()
        self.turn.effects.has_replied = True
        self.has_called_tools |= bool(getattr(message, "tool_calls", None))
        if reply is not None and not metadata.get("partial_replies"):
            details = (reply.generation_info or {}) | getattr(message, "response_metadata", {})
            status = details.get("status") if details.get("status") in _UNFINISHED else None
            why = (details.get("incomplete_details") or {}).get("reason")
            model_calls.require_whole(*map(details.get, _FINISH_KEYS), why, status, otherwise=_PARTIAL_REPLIES)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.turn.allowance.settle(run_id)
        if request := self._hosting.pop(run_id, None):
            request.end(error)


def _nested(turn: Turn) -> Work | None:
    """The caller, unless it is a node of the outermost graph, whose result is stored before anything follows it."""
    return work if (work := turn.work) and work.parent else None


def _is_hosted(tool: Any) -> bool:
    """The provider runs such a tool itself, inside the request."""
    return isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom")


async def _admitting(turn: Turn, original: Callable[..., Any], manager: Any, *args: Any, **options: Any) -> Any:
    """Lets an async call wait without a thread. A handler that raised would leave those after it unawaited."""
    token = _is_async_call.set(True)
    try:
        runs = await original(manager, *args, **options)
    finally:
        _is_async_call.reset(token)
    if watches := [handler for handler in manager.handlers if isinstance(handler, ModelWatch)]:
        try:
            for run in runs:
                await turn.allowance.admit(run.run_id)
            for run in runs:
                watches[-1].begin(run.run_id)
        except BaseException:
            for run in runs:
                turn.allowance.settle(run.run_id)
            raise
    return runs


intercepts(AsyncCallbackManager, "on_chat_model_start")(_admitting)
intercepts(AsyncCallbackManager, "on_llm_start")(_admitting)
