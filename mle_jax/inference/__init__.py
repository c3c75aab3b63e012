"""What follows from a likelihood and its maximum: covariances, intervals and tests."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.inference.adjustment import adjustment
    from mle_jax.inference.batch_adjustment import adjustments
    from mle_jax.inference.batch_covariance import Covariances, covariances
    from mle_jax.inference.batches import FitChunk, batch_units, chunk_load, solve_chunks
    from mle_jax.inference.bootstrap import (
        Bootstrap,
        bootstrap,
        can_resample,
        check_inside_support,
        percentile_interval,
    )
    from mle_jax.inference.covariance import (
        FitCovariance,
        covariance,
        effective_parameters,
        natural_factor,
        unpenalized,
    )
    from mle_jax.inference.delta import delta_interval
    from mle_jax.inference.edges import find_edges
    from mle_jax.inference.few_groups import few_groups
    from mle_jax.inference.handle import Handle
    from mle_jax.inference.hypotheses import TestResult, information_matrix, wald
    from mle_jax.inference.idle import check_none_is_idle, edges_to_store
    from mle_jax.inference.influence import scores_and_influences
    from mle_jax.inference.large import MOST_QUANTITIES, check_few, errors_on_request
    from mle_jax.inference.likelihood_ratio import likelihood_ratio
    from mle_jax.inference.misspecification import (
        Disagreement,
        disagreement,
        disagreements,
        is_compared,
        without_comparison,
    )
    from mle_jax.inference.nesting import check_nested, sketches
    from mle_jax.inference.profile import Profiler
    from mle_jax.inference.quantities import Quantities, each_at_its_own_point
    from mle_jax.inference.replicates import expected_count
    from mle_jax.inference.same_rows import check_same_rows, have_same_values, signed
    from mle_jax.inference.sandwich import singletons_of
    from mle_jax.inference.simulate import Simulator

__all__ = [
    "MOST_QUANTITIES",
    "Bootstrap",
    "Covariances",
    "Disagreement",
    "FitChunk",
    "FitCovariance",
    "Handle",
    "Profiler",
    "Quantities",
    "Simulator",
    "TestResult",
    "adjustment",
    "adjustments",
    "batch_units",
    "bootstrap",
    "can_resample",
    "check_few",
    "check_inside_support",
    "check_nested",
    "check_none_is_idle",
    "check_same_rows",
    "chunk_load",
    "covariance",
    "covariances",
    "delta_interval",
    "disagreement",
    "disagreements",
    "each_at_its_own_point",
    "edges_to_store",
    "effective_parameters",
    "errors_on_request",
    "expected_count",
    "few_groups",
    "find_edges",
    "have_same_values",
    "information_matrix",
    "is_compared",
    "likelihood_ratio",
    "natural_factor",
    "percentile_interval",
    "scores_and_influences",
    "signed",
    "singletons_of",
    "sketches",
    "solve_chunks",
    "unpenalized",
    "wald",
    "without_comparison",
]

export_lazily(__name__)
