"""Runs `agent` nodes. Importing this package loads no agent library."""

from callsheet.executors.agents.executor import AgentExecutor

__all__ = ["AgentExecutor"]
