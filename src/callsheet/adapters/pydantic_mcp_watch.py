"""Tells the running turn of each request that a Pydantic AI agent makes of an MCP server's tool."""

from __future__ import annotations

from pydantic_ai.mcp import MCPToolset

from callsheet.adapters.pydantic_watch import call_beneath_wrappers
from callsheet.adapters.turn import intercepts

intercepts(MCPToolset, "direct_call_tool")(call_beneath_wrappers)
