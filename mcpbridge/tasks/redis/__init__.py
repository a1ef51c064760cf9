"""Tasks that replicas share through Redis or Valkey. It needs the extra `redis`."""
