"""JSON Schemas: reshaping them, and checking values against them."""
