"""What follows from a likelihood and its maximum: verdicts, covariances, intervals and tests."""

from mle_jax.inference.batches import Slab, Solved, single, slab_capacity, solve_slabs
from mle_jax.inference.bootstrap import (
    Bootstrap,
    bootstrap,
    check_inside_support,
    percentile_interval,
)
from mle_jax.inference.covariance import natural_factor, spread
from mle_jax.inference.delta import delta_interval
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
from mle_jax.inference.edges import find_edges
from mle_jax.inference.handle import Handle
from mle_jax.inference.hypotheses import TestResult, information_matrix, wald
from mle_jax.inference.likelihood_ratio import likelihood_ratio
from mle_jax.inference.nesting import check_nested, sketches
from mle_jax.inference.profile import Profiler
from mle_jax.inference.quantities import Quantities, each_at_its_own_point, factor_of, propagated
from mle_jax.inference.same_rows import check_same_rows, signature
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
    "check_inside_support",
    "check_nested",
    "check_same_rows",
    "delta_interval",
    "each_at_its_own_point",
    "factor_of",
    "find_edges",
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
    "signature",
    "single",
    "sketches",
    "slab_capacity",
    "solve_slabs",
    "spread",
    "unconverged",
    "wald",
    "with_signs_of",
]
