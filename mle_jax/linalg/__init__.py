"""Linear algebra over batches of fits, and the curvature of a likelihood."""

from mle_jax.linalg.batched import along, identities, in_basis, svd
from mle_jax.linalg.curvature import BlockCurvature, Curvature, DenseCurvature, ImplicitCurvature
from mle_jax.linalg.whitening import Whitening, initial_whitening, norm, squared, whiten

__all__ = [
    "BlockCurvature",
    "Curvature",
    "DenseCurvature",
    "ImplicitCurvature",
    "Whitening",
    "along",
    "identities",
    "in_basis",
    "initial_whitening",
    "norm",
    "squared",
    "svd",
    "whiten",
]
