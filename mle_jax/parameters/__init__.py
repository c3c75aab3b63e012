"""The user's tree of parameters, and the flat free vector that the optimizers see."""

from mle_jax.parameters.layout import Layout, values_of
from mle_jax.parameters.wrappers import (
    Constrained,
    bounded,
    fixed,
    ordered,
    positive,
    positive_definite,
    simplex,
)

__all__ = [
    "Constrained",
    "Layout",
    "bounded",
    "fixed",
    "ordered",
    "positive",
    "positive_definite",
    "simplex",
    "values_of",
]
