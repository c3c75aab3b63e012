"""The objective of a fit: the sum of the log-densities of its rows."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.likelihood.inputs.checks import check_functions, check_indices, check_is_logarithm
    from mle_jax.likelihood.inputs.mixed import Grouping, Mixed, mixed
    from mle_jax.likelihood.inputs.model import Model, naming_term
    from mle_jax.likelihood.inputs.observations import Observations, TermSpec, in_memory, no_rows
    from mle_jax.likelihood.inputs.summands import (
        Summand,
        Tracing,
        empty_rows,
        no_data,
        no_data_stack,
    )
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
    from mle_jax.likelihood.objective import (
        LOG_STRIDE,
        MODES,
        DerivativeMode,
        Modified,
        Objective,
        is_single,
        modes,
        rounding,
    )
    from mle_jax.likelihood.pinned import Pinned
    from mle_jax.likelihood.repeats import merged
    from mle_jax.likelihood.row_samples import BatchRows, RowSample, row_sample
    from mle_jax.likelihood.switched import Smoothed, can_be_smoothed, rise_from_switching
    from mle_jax.likelihood.terms.batch import TermBatch, tile_rows
    from mle_jax.likelihood.terms.by_blocks import Scores, Term, in_order
    from mle_jax.likelihood.terms.firth import Firth, with_firth
    from mle_jax.likelihood.terms.traced_batch import run_on_batch
    from mle_jax.likelihood.verification import is_as_written

__all__ = [
    "LOG_STRIDE",
    "MODES",
    "Absorbed",
    "BatchRows",
    "DerivativeMode",
    "Firth",
    "FormulaDensity",
    "Grouped",
    "Grouping",
    "Likelihood",
    "LogDensity",
    "Mixed",
    "Model",
    "Modified",
    "Objective",
    "Observations",
    "Pinned",
    "RowSample",
    "Scores",
    "Smoothed",
    "Summand",
    "Term",
    "TermBatch",
    "TermSpec",
    "Tracing",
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
    "is_as_written",
    "is_single",
    "merged",
    "mixed",
    "modes",
    "naming_term",
    "no_data",
    "no_data_stack",
    "no_rows",
    "per_example",
    "rise_from_switching",
    "rounding",
    "row_sample",
    "run_on_batch",
    "sequential",
    "tile_rows",
    "with_firth",
]

export_lazily(__name__)
