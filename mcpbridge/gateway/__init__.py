"""Targets and configs as running objects: names, supervision, reload and locks."""
