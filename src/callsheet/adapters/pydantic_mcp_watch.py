"""Tells the running turn of each request that a Pydantic AI agent makes of an MCP server's tool."""

from __future__ import annotations

import sys

from callsheet.adapters.pydantic_watch import call_beneath_wrappers
from callsheet.adapters.turn import intercepts

if mcp := sys.modules.get("pydantic_ai.mcp"):  # it needs an extra, so only the application imports it
    intercepts(mcp.MCPToolset, "_call_tool_checked")(call_beneath_wrappers)
