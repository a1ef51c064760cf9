"""Serving a config: start-up, watching, health and diagnosis."""
