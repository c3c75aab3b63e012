"""The objective of a fit: the sum of the log-densities of its rows."""

from mle_jax.likelihood.batch import TermBatch, tile_rows
from mle_jax.likelihood.checks import check_functions, check_indices, check_is_logarithm
from mle_jax.likelihood.likelihood import Likelihood, common_scale
from mle_jax.likelihood.model import Model, naming_term
from mle_jax.likelihood.objective import (
    MODES,
    DerivativeMode,
    Modified,
    Objective,
    is_single,
    modes,
    rounding,
)
from mle_jax.likelihood.observations import Observations, TermSpec, in_memory, no_rows
from mle_jax.likelihood.pinned import Pinned
from mle_jax.likelihood.summands import Summand, Tracing, empty_rows, no_data, no_data_stack
from mle_jax.likelihood.switched import Smoothed, can_be_smoothed, rise_from_switching
from mle_jax.likelihood.term import Scores, Term, in_order
from mle_jax.likelihood.traced import run_on_batch
from mle_jax.likelihood.wrappers import (
    Grouped,
    LogDensity,
    Unimodal,
    Wrapper,
    grouped,
    per_example,
    sequential,
)

__all__ = [
    "MODES",
    "DerivativeMode",
    "Grouped",
    "Likelihood",
    "LogDensity",
    "Model",
    "Modified",
    "Objective",
    "Observations",
    "Pinned",
    "Scores",
    "Smoothed",
    "Summand",
    "Term",
    "TermBatch",
    "TermSpec",
    "Tracing",
    "Unimodal",
    "Wrapper",
    "can_be_smoothed",
    "check_functions",
    "check_indices",
    "check_is_logarithm",
    "common_scale",
    "empty_rows",
    "grouped",
    "in_memory",
    "in_order",
    "is_single",
    "modes",
    "naming_term",
    "no_data",
    "no_data_stack",
    "no_rows",
    "per_example",
    "rise_from_switching",
    "rounding",
    "run_on_batch",
    "sequential",
    "tile_rows",
]
