"""The user's tree of parameters, and the flat free vector that the optimizers see."""

from mle_jax.parameters.covariances import CovarianceParameters, triangles
from mle_jax.parameters.modules import refusing_training_mode
from mle_jax.parameters.moves import moved
from mle_jax.parameters.tree import Parameters, values_of, with_values_of
from mle_jax.parameters.wrappers import (
    Constrained,
    as_floats,
    bounded,
    fixed,
    latent,
    ordered,
    positive,
    positive_definite,
    simplex,
)
