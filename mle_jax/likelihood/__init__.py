"""The objective of a fit: the sum of the log-densities of its rows."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.likelihood.absorbed import absorb
    from mle_jax.likelihood.batch import TermBatch, tile_rows
    from mle_jax.likelihood.checks import check_functions, check_indices, check_is_logarithm
    from mle_jax.likelihood.firth import Firth, with_firth
    from mle_jax.likelihood.indexed import IndexedTerm, ProfiledTerm
    from mle_jax.likelihood.integrated import MixedTerm, integrate, mixed_term, with_mixed_term
    from mle_jax.likelihood.level_fits import GROWTH, LevelFits
    from mle_jax.likelihood.level_search import AT_WORST, COLLAPSED, LevelState
    from mle_jax.likelihood.levels import MOST_ROW_DERIVATIVES, Derivatives, IndexedRows
    from mle_jax.likelihood.likelihood import Likelihood, common_scale
    from mle_jax.likelihood.model import Model, naming_term
    from mle_jax.likelihood.modes import Modes, find_modes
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
    from mle_jax.likelihood.observations import Observations, TermSpec, in_memory, no_rows
    from mle_jax.likelihood.pinned import Pinned
    from mle_jax.likelihood.random_effects import Grouping, Mixed, mixed
    from mle_jax.likelihood.repeats import merged
    from mle_jax.likelihood.row_samples import BatchRows, RowSample, row_sample
    from mle_jax.likelihood.summands import Summand, Tracing, empty_rows, no_data, no_data_stack
    from mle_jax.likelihood.switched import Smoothed, can_be_smoothed, rise_from_switching
    from mle_jax.likelihood.term import Scores, Term, in_order
    from mle_jax.likelihood.traced import run_on_batch
    from mle_jax.likelihood.verification import is_as_written
    from mle_jax.likelihood.wrappers import (
        Absorbed,
        FormulaDensity,
        Grouped,
        LogDensity,
        Wrapper,
        grouped,
        per_example,
        sequential,
    )

__all__ = [
    "AT_WORST",
    "COLLAPSED",
    "GROWTH",
    "LOG_STRIDE",
    "MODES",
    "MOST_ROW_DERIVATIVES",
    "Absorbed",
    "BatchRows",
    "DerivativeMode",
    "Derivatives",
    "Firth",
    "FormulaDensity",
    "Grouped",
    "Grouping",
    "IndexedRows",
    "IndexedTerm",
    "LevelFits",
    "LevelState",
    "Likelihood",
    "LogDensity",
    "Mixed",
    "MixedTerm",
    "Model",
    "Modes",
    "Modified",
    "Objective",
    "Observations",
    "Pinned",
    "ProfiledTerm",
    "RowSample",
    "Scores",
    "Smoothed",
    "Summand",
    "Term",
    "TermBatch",
    "TermSpec",
    "Tracing",
    "Wrapper",
    "absorb",
    "can_be_smoothed",
    "check_functions",
    "check_indices",
    "check_is_logarithm",
    "common_scale",
    "empty_rows",
    "find_modes",
    "grouped",
    "in_memory",
    "in_order",
    "integrate",
    "is_as_written",
    "is_single",
    "merged",
    "mixed",
    "mixed_term",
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
    "with_mixed_term",
]

export_lazily(__name__)
