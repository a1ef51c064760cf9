"""A server's tasks: waiting for one as part of a call, and handles to them."""
