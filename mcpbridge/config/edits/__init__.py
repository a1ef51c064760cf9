"""Changing some values of a file, and no other character."""
