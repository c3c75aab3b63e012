"""Parameters that a row reaches by an index, which are profiled out or integrated out."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.latent.integrated.cells import ByLevel, Cells, sums_by
    from mle_jax.latent.integrated.integrated_term import (
        MixedTerm,
        integrate,
        mixed_term,
        with_mixed_term,
    )
    from mle_jax.latent.integrated.marginal_maximum import (
        Integrated,
        marginal_maximum,
        marginal_solution,
    )
    from mle_jax.latent.integrated.marginal_search import (
        by_gradients,
        from_subsample,
        if_quartic,
        last_newton_steps,
    )
    from mle_jax.latent.integrated.modes import Modes, find_modes
    from mle_jax.latent.integrated.precision import (
        MOST_CROSSED_EFFECTS,
        Precision,
        Roots,
        times,
        transposed,
    )
    from mle_jax.latent.profiled.absorbed import absorb
    from mle_jax.latent.profiled.elimination import Elimination
    from mle_jax.latent.profiled.indexed_rows import MOST_ROW_DERIVATIVES, Derivatives, IndexedRows
    from mle_jax.latent.profiled.indexed_terms import IndexedTerm, ProfiledTerm
    from mle_jax.latent.profiled.layout import LevelLayout
    from mle_jax.latent.profiled.level_fits import GROWTH, LevelFits
    from mle_jax.latent.profiled.level_search import AT_WORST, COLLAPSED, LevelState
    from mle_jax.latent.profiled.profiled_maximum import profiled_maximum

__all__ = [
    "AT_WORST",
    "COLLAPSED",
    "GROWTH",
    "MOST_CROSSED_EFFECTS",
    "MOST_ROW_DERIVATIVES",
    "ByLevel",
    "Cells",
    "Derivatives",
    "Elimination",
    "IndexedRows",
    "IndexedTerm",
    "Integrated",
    "LevelFits",
    "LevelLayout",
    "LevelState",
    "MixedTerm",
    "Modes",
    "Precision",
    "ProfiledTerm",
    "Roots",
    "absorb",
    "by_gradients",
    "find_modes",
    "from_subsample",
    "if_quartic",
    "integrate",
    "last_newton_steps",
    "marginal_maximum",
    "marginal_solution",
    "mixed_term",
    "profiled_maximum",
    "sums_by",
    "times",
    "transposed",
    "with_mixed_term",
]

export_lazily(__name__)
