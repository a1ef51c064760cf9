"""Toolsets as MCP servers."""
