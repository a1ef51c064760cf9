"""What a server tells its operator: its log, its metrics, and whom it has turned away."""
