"""What became of each call: written to the audit log, counted for metrics, and read back."""
