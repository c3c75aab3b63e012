"""Optimal designs of experiments."""
