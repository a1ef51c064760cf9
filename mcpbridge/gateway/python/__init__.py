"""Python files and modules as targets."""
