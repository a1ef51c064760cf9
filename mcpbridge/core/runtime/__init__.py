"""Threads, event loops, files and the operating system."""
