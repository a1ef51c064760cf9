"""What `--watch` does with an edited config besides building it: applying `auth`, and saying what changed."""
