"""Files to checked values, and edits to them. Nothing here starts or builds anything."""
