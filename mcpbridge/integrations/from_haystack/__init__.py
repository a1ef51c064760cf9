"""Haystack's objects as ours. Nothing here imports Haystack.

It is apart from `integrations.haystack`, since a type checker reads a module's whole package. From there, it would go
on into Haystack and OpenAI's SDK for every program that imports `mcpbridge`.
"""
