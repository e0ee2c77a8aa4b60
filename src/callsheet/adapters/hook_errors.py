"""Tells an error of the user's own hook, validator or middleware, which may have had an effect, from a framework's."""

from __future__ import annotations

import sys

from callsheet.adapters.effects import causes, raised_in
from callsheet.adapters.model_calls import BrokenReply

_FRAMEWORKS = {"pydantic_ai", "pydantic_graph", "agents", "langgraph", "langchain", "langchain_core"}
# What they call for themselves, as to list the tools of an MCP server.
_BENEATH = {"callsheet", "pydantic", "openai", "mcp", "fastmcp", "anyio", *sys.stdlib_module_names}
_TRANSPORTS = ("httpx", "httpcore", "h11")
_MODEL_REQUESTS = (
    "pydantic_ai.models",
    "pydantic_ai._agent_graph:model_request",
    "agents.models",
    "agents.run_internal.model_retry:",
    "langchain_core.language_models",
)
_INSTRUCTIONS = ("pydantic_ai._system_prompt:", "agents.agent:get_system_prompt")  # are only there to give text
_RUN_MIDDLEWARE = ("langchain.agents.", "langgraph.prebuilt.tool_node:")


def is_of_a_hook(error: BaseException) -> bool:
    """For a turn in which no tool or node has had an effect."""
    chain = list(causes(error))
    functions = [function for each in chain for function in raised_in(each)]
    if isinstance(error, BrokenReply) or any(each.startswith(_MODEL_REQUESTS + _INSTRUCTIONS) for each in functions):
        return False
    is_in_a_graph = any(function.startswith("langgraph.pregel.") for function in functions)
    if is_in_a_graph and not any(function.startswith(_RUN_MIDDLEWARE) for function in functions):
        return False  # a node that says that it has no effect
    return any(map(_comes_from_the_user, chain))


def _comes_from_the_user(error: BaseException) -> bool:
    """Code that only passes on a framework's error, or that raises one of its signals, is not the source."""
    if _package(type(error).__module__) in _FRAMEWORKS:
        return False
    for package in map(_package, reversed(raised_in(error))):
        if package in _FRAMEWORKS:
            break
        if package not in _BENEATH and not package.startswith(_TRANSPORTS):
            return True
    return False


def _package(function: str) -> str:
    return function.partition(":")[0].partition(".")[0]
