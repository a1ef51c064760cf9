"""REST APIs as tools, from their OpenAPI descriptions."""
