"""Absorbed factors and random terms in a formula."""
