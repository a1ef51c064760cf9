"""Stopping a batch until a person has answered, and going on with it later."""
