"""What `MCPToolset` is built on: one connection, or one for each caller."""
