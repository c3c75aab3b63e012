"""Saved fits: their format and their files."""
