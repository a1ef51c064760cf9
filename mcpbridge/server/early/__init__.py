"""A server on stdio before the SDK has loaded, which takes longer than all the rest of its start."""
