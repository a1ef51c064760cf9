"""Long calls: running one as a task, keeping its record, and its JSON in both of MCP's designs."""
