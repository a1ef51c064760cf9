"""What was written for FastMCP."""
