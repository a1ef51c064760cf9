"""Running calls: the invoker, its middleware and tool search."""
