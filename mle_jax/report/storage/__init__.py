"""Saved fits: their format, their files and the values in their pickles."""
