"""Finding out what is wrong with a target, without calling a tool."""
