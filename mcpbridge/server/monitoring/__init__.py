"""What a server over HTTP tells its operator: metrics, and whom it has turned away."""
