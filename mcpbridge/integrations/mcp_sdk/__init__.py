"""What was written for the official MCP SDK."""
