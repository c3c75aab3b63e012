"""Linear algebra over batches of fits, and the curvature of a likelihood."""

from mle_jax.linalg.batched import along, eigh, identities, in_basis, product, svd
from mle_jax.linalg.curvature import (
    HESSIAN_UP_TO,
    BlockCurvature,
    DenseCurvature,
    ImplicitCurvature,
    inverse_factor,
    inverse_root,
)
from mle_jax.linalg.layout import LevelLayout
from mle_jax.linalg.whitening import Whitening, initial_whitening, norm, squared, whiten

__all__ = [
    "HESSIAN_UP_TO",
    "BlockCurvature",
    "DenseCurvature",
    "ImplicitCurvature",
    "LevelLayout",
    "Whitening",
    "along",
    "eigh",
    "identities",
    "in_basis",
    "initial_whitening",
    "inverse_factor",
    "inverse_root",
    "norm",
    "product",
    "squared",
    "svd",
    "whiten",
]
