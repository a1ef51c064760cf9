"""A connection for each caller."""
