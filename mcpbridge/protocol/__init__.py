"""Our types to MCP's wire form and back, for the client and the server alike."""
