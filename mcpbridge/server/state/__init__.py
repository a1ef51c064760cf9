"""What a server keeps between calls."""
