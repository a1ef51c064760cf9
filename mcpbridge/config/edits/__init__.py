"""Changing one entry of a file, and no other character."""
