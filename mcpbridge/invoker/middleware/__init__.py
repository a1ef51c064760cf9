"""The middleware that ships. Each works alike for local, remote and served tools."""
