"""Integrals over one scalar outcome: its mean, tails, quantiles and scores."""
