"""Many sources as one toolset: whose each name is, and keeping each source running."""
