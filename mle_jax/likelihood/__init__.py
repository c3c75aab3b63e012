"""The objective of a fit: the sum of the log-densities of its rows."""

from mle_jax.likelihood.batch import Batch, tile_rows
from mle_jax.likelihood.checks import check_function, check_indices, check_is_logarithm
from mle_jax.likelihood.differences import Differentiable
from mle_jax.likelihood.likelihood import Likelihood, Scores, in_order
from mle_jax.likelihood.objective import DerivativeMode, Objective, modes, rounding
from mle_jax.likelihood.pinned import Pinned

__all__ = [
    "Batch",
    "DerivativeMode",
    "Differentiable",
    "Likelihood",
    "Objective",
    "Pinned",
    "Scores",
    "check_function",
    "check_indices",
    "check_is_logarithm",
    "in_order",
    "modes",
    "rounding",
    "tile_rows",
]
