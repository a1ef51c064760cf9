"""The generated pages, as Markdown. Each warns of what is undocumented, which fails the strict build."""
