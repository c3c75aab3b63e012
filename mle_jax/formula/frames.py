"""The names from `data` that `models` imports through this module."""

from mle_jax.data import Frame, Series, absent, is_number, plain

__all__ = ["Frame", "Series", "absent", "is_number", "plain"]
