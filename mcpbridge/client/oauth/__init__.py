"""OAuth as a client: its settings, signing in, and the stored tokens."""
