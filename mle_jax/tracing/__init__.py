"""The user's function as a program: its identity, its structure, and faults in it."""

from mle_jax.tracing.caches import recently_made
from mle_jax.tracing.density import Density, one_number
from mle_jax.tracing.entrywise import entrywise
from mle_jax.tracing.forms import identity
from mle_jax.tracing.gamma import (
    LOG_SQRT_2PI,
    log_factorial,
    stirling_error,
    stirling_error_derivative,
)
from mle_jax.tracing.incomplete import sum_of_terms
from mle_jax.tracing.indexing import looks_up, marking_bad_indices
from mle_jax.tracing.jaxprs import detached
from mle_jax.tracing.nodes import JaxprEqn, Literal, Var
from mle_jax.tracing.overflow import noting_long_integers, without_overflow
from mle_jax.tracing.polynomials import polynomial
from mle_jax.tracing.predictors import Predictors
from mle_jax.tracing.program import NOT_DIFFERENTIABLE, Program
from mle_jax.tracing.reduced import reduced
from mle_jax.tracing.reuse import recognize
from mle_jax.tracing.rounding import rounding_effects
from mle_jax.tracing.special import log_normal_cdf, with_short_forms
from mle_jax.tracing.switches import gain_from_switching, has_switches, smoothed
from mle_jax.tracing.traces import FLOAT64, precision, trace, unjitted

__all__ = [
    "FLOAT64",
    "LOG_SQRT_2PI",
    "NOT_DIFFERENTIABLE",
    "Density",
    "JaxprEqn",
    "Literal",
    "Predictors",
    "Program",
    "Var",
    "detached",
    "entrywise",
    "gain_from_switching",
    "has_switches",
    "identity",
    "log_factorial",
    "log_normal_cdf",
    "looks_up",
    "marking_bad_indices",
    "noting_long_integers",
    "one_number",
    "polynomial",
    "precision",
    "recently_made",
    "recognize",
    "reduced",
    "rounding_effects",
    "smoothed",
    "stirling_error",
    "stirling_error_derivative",
    "sum_of_terms",
    "trace",
    "unjitted",
    "with_short_forms",
    "without_overflow",
]
