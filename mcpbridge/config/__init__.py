"""Targets and config files to objects."""
