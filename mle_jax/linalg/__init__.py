"""Linear algebra over batches of fits, and the curvature of a likelihood."""

from mle_jax.linalg.batched import along, identities, in_basis
from mle_jax.linalg.curvature import Curvature, initial_curvature, norm, squared, whiten

__all__ = [
    "Curvature",
    "along",
    "identities",
    "in_basis",
    "initial_curvature",
    "norm",
    "squared",
    "whiten",
]
