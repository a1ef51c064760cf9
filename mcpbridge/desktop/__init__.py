"""Desktop clients' files, the config that keeps their servers, and bundles."""
