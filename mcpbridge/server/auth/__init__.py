"""Who may call a server, and what each caller may use."""
