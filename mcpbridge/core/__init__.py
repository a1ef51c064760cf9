"""Errors, secrets, content, results, the call context and serialization."""
