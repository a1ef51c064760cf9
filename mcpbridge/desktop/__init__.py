"""Desktop clients' files, and the entries that we put in them."""
