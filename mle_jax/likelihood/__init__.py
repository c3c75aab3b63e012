"""The user's function, traced, compiled and summed over blocks, devices and processes."""

from mle_jax.likelihood.algebra import along, eigh, identities, in_basis, product, svd
from mle_jax.likelihood.batch import Batch, tile_rows
from mle_jax.likelihood.blocks import padded
from mle_jax.likelihood.checks import check_function, check_indices, check_is_logarithm
from mle_jax.likelihood.density import Density
from mle_jax.likelihood.differences import Differentiable
from mle_jax.likelihood.entrywise import entrywise
from mle_jax.likelihood.kernels import Block, Kernels
from mle_jax.likelihood.likelihood import Likelihood, Scores, in_order
from mle_jax.likelihood.objective import Objective, Undifferentiable, Way, rounding, ways
from mle_jax.likelihood.pinned import Pinned
from mle_jax.likelihood.placement import Placement
from mle_jax.likelihood.team import Team
from mle_jax.likelihood.threads import host_algebra, side_by_side
from mle_jax.likelihood.tracing import compiled, precision, unjitted

__all__ = [
    "Batch",
    "Block",
    "Density",
    "Differentiable",
    "Kernels",
    "Likelihood",
    "Objective",
    "Pinned",
    "Placement",
    "Scores",
    "Team",
    "Undifferentiable",
    "Way",
    "along",
    "check_function",
    "check_indices",
    "check_is_logarithm",
    "compiled",
    "eigh",
    "entrywise",
    "host_algebra",
    "identities",
    "in_basis",
    "in_order",
    "padded",
    "precision",
    "product",
    "rounding",
    "side_by_side",
    "svd",
    "tile_rows",
    "unjitted",
    "ways",
]
