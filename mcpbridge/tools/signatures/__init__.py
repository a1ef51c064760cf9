"""From a function's parameters, annotations and docstring to a JSON Schema."""
