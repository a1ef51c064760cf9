"""From a description to operations, and from those to tool definitions. Nothing here calls the API."""
