"""Components and pipelines, and each of them as a tool."""
