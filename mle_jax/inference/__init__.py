"""What follows from a likelihood and its maximum: verdicts, covariances, intervals and tests."""

from mle_jax.inference.batches import Slab, Solved, single, slab_capacity, solve_slabs
from mle_jax.inference.bootstrap import Bootstrap, bootstrap, percentile_interval
from mle_jax.inference.covariance import natural_factor, spread
from mle_jax.inference.diagnosis import (
    Verdict,
    finite_way,
    judge,
    maximize,
    right_way,
    scattered,
    unconverged,
    with_signs_of,
)
from mle_jax.inference.handle import Handle
from mle_jax.inference.hypotheses import TestResult, information_matrix, likelihood_ratio, wald
from mle_jax.inference.profile import Profiler
from mle_jax.inference.quantities import Quantities, factor_of, propagated
from mle_jax.inference.same_rows import check_same_rows
from mle_jax.inference.simulate import Simulator

__all__ = [
    "Bootstrap",
    "Handle",
    "Profiler",
    "Quantities",
    "Simulator",
    "Slab",
    "Solved",
    "TestResult",
    "Verdict",
    "bootstrap",
    "check_same_rows",
    "factor_of",
    "finite_way",
    "information_matrix",
    "judge",
    "likelihood_ratio",
    "maximize",
    "natural_factor",
    "percentile_interval",
    "propagated",
    "right_way",
    "scattered",
    "single",
    "slab_capacity",
    "solve_slabs",
    "spread",
    "unconverged",
    "wald",
    "with_signs_of",
]
