"""One toolset for many callers: who counts as the same caller, and what each of them sees."""
