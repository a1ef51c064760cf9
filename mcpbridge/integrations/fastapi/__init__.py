"""What was written for FastAPI."""
