"""The names from `data` that `models` imports through this module."""

from mle_jax.data import WEIGHTS, FormulaRows

__all__ = ["WEIGHTS", "FormulaRows"]
