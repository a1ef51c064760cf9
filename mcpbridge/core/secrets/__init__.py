"""Credentials: recognizing them, resolving them, and saving them as references."""
