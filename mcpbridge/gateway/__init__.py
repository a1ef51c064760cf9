"""Serving a config: start-up, watching, health and diagnosis."""

from mcpbridge.gateway.gateway import Gateway, open_gateway

__all__ = ["Gateway", "open_gateway"]
