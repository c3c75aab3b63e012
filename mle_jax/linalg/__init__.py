"""Linear algebra over batches of fits, and the curvature of a likelihood."""

from typing import TYPE_CHECKING

from mle_jax.lazy import export_lazily

if TYPE_CHECKING:
    from mle_jax.linalg.banded import BandLayout
    from mle_jax.linalg.batched import along, eigh, identities, in_basis, product, svd
    from mle_jax.linalg.curvature import (
        HESSIAN_UP_TO,
        BlockCurvature,
        Curvature,
        DenseCurvature,
        ImplicitCurvature,
        inverse_factor,
        inverse_root,
    )
    from mle_jax.linalg.eliminated import Cholesky, with_elimination
    from mle_jax.linalg.rank import dependent_columns
    from mle_jax.linalg.whitening import Whitening, initial_whitening, norm, squared, whiten

export_lazily(__name__)
