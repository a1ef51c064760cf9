"""The chains of a config: several calls, offered as one tool."""
