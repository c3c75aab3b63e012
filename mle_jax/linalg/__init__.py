"""Linear algebra over batches of fits, and the curvature of a likelihood."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.linalg.batched import along, eigh, identities, in_basis, product, svd
    from mle_jax.linalg.cells import ByLevel, Cells, sums_by
    from mle_jax.linalg.curvature import (
        HESSIAN_UP_TO,
        BlockCurvature,
        Curvature,
        DenseCurvature,
        ImplicitCurvature,
        inverse_factor,
        inverse_root,
    )
    from mle_jax.linalg.layout import LevelLayout
    from mle_jax.linalg.precision import MOST_CROSSED_EFFECTS, Precision, Roots, times, transposed
    from mle_jax.linalg.rank import dependent_columns
    from mle_jax.linalg.whitening import Whitening, initial_whitening, norm, squared, whiten

__all__ = [
    "HESSIAN_UP_TO",
    "MOST_CROSSED_EFFECTS",
    "BlockCurvature",
    "ByLevel",
    "Cells",
    "Curvature",
    "DenseCurvature",
    "ImplicitCurvature",
    "LevelLayout",
    "Precision",
    "Roots",
    "Whitening",
    "along",
    "dependent_columns",
    "eigh",
    "identities",
    "in_basis",
    "initial_whitening",
    "inverse_factor",
    "inverse_root",
    "norm",
    "product",
    "squared",
    "sums_by",
    "svd",
    "times",
    "transposed",
    "whiten",
]

export_lazily(__name__)
