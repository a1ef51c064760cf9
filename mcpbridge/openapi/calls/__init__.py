"""From a call's arguments to an HTTP request, and from its answer to a result."""
