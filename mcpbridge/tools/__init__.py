"""Tools, resources, prompts and the toolsets that hold them."""
