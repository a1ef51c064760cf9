"""Builds the site from docs/ and the source. MkDocs enters through `hooks`."""
