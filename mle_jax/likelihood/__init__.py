"""The objective of a fit: the sum of the log-densities of its rows."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.likelihood.checks import check_functions, check_indices, check_is_logarithm
    from mle_jax.likelihood.inputs.mixed import Grouping, Mixed, is_effect, mixed
    from mle_jax.likelihood.inputs.observations import Observations, TermSpec, in_memory, no_rows
    from mle_jax.likelihood.inputs.summands import (
        Summand,
        Tracing,
        empty_rows,
        no_data,
        no_data_stack,
    )
    from mle_jax.likelihood.inputs.whole import whole
    from mle_jax.likelihood.inputs.wrappers import (
        Absorbed,
        FormulaDensity,
        Grouped,
        LogDensity,
        Wrapper,
        grouped,
        per_example,
        sequential,
    )
    from mle_jax.likelihood.likelihood import Likelihood, common_scale
    from mle_jax.likelihood.model import Model, Prior, naming_term
    from mle_jax.likelihood.objective import (
        LOG_STRIDE,
        MODES,
        DerivativeMode,
        Modified,
        Objective,
        is_single,
        modes,
        nudged,
        rounding,
    )
    from mle_jax.likelihood.pinned import Pinned
    from mle_jax.likelihood.switched import Smoothed, can_be_smoothed, rise_from_switching
    from mle_jax.likelihood.terms.batch import BatchTerm, batch_terms, tile_rows
    from mle_jax.likelihood.terms.by_blocks import BlockTerm, in_order, sampled_rows
    from mle_jax.likelihood.terms.firth import Firth
    from mle_jax.likelihood.terms.pointwise import PointwiseTerm
    from mle_jax.likelihood.terms.repeats import merged
    from mle_jax.likelihood.terms.row_samples import OverRows, RowSample, powers_of_rows
    from mle_jax.likelihood.terms.term import ClusterSums, RowCounter, Scores, Term
    from mle_jax.likelihood.terms.traced_batch import run_on_batch
    from mle_jax.likelihood.verification import is_as_written

export_lazily(__name__)
