"""The families of the built-in regressions, and what they accept as a response."""
