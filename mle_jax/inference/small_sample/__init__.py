"""Adjusted errors and degrees of freedom, where few units decide an estimate."""
