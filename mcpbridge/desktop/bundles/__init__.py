"""`.mcpb` bundles, which Claude Desktop installs with one click."""
