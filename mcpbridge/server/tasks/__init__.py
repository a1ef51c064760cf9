"""Serving long calls: as tasks to callers who take them, and through two tools to those who do not."""
