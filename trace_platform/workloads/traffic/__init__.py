"""Seeded traffic from an imaginary shop and its AI assistant."""
