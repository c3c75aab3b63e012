"""What follows from a likelihood and its maximum: covariances, intervals and tests."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.inference.batches import FitChunk, batch_units, chunk_load, solve_chunks
    from mle_jax.inference.bootstrap.refits import (
        Bootstrap,
        bootstrap_of_refits,
        can_resample,
        check_inside_support,
        percentile_interval,
        run_bootstrap,
    )
    from mle_jax.inference.covariance.influence import scores_and_influences
    from mle_jax.inference.covariance.misspecification import (
        disagreement,
        disagreements,
        is_compared,
        without_comparison,
    )
    from mle_jax.inference.covariance.of_many_fits import Covariances, covariances
    from mle_jax.inference.covariance.of_one_fit import (
        FitCovariance,
        effective_parameters,
        fit_covariance,
        natural_factor,
        unpenalized,
    )
    from mle_jax.inference.covariance.on_request import (
        MOST_QUANTITIES,
        check_few,
        errors_on_request,
    )
    from mle_jax.inference.handle import Handle
    from mle_jax.inference.hypotheses import TestResult, by_simulation, information_matrix, wald
    from mle_jax.inference.intervals.delta import delta_interval
    from mle_jax.inference.intervals.profile import Profiler
    from mle_jax.inference.intervals.quantities import Quantities, each_at_its_own_point
    from mle_jax.inference.limits.asymptotic import Asymptotic
    from mle_jax.inference.limits.crossings import Crossings
    from mle_jax.inference.limits.signal import BANDS, SignalProfile
    from mle_jax.inference.limits.toys import Toys
    from mle_jax.inference.simulation.experiment import Experiment, Source, expected_count, numeric
    from mle_jax.inference.simulation.replicates import Replicates
    from mle_jax.inference.simulation.samplers import by_term, of_all_data, of_summand, samplers_of
    from mle_jax.inference.simulation.simulator import Sampler, Simulator, calling
    from mle_jax.inference.small_sample.adjustment import adjustment
    from mle_jax.inference.small_sample.batch_adjustment import adjustments

export_lazily(__name__)
