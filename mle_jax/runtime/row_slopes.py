"""The first derivatives of rows' losses, which is all that JAX can take of some solvers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.runtime.kernels import GradientMode


def row_slopes(
    losses: Callable[[Array, Any], Array], point: Array, inputs: Any, mode: GradientMode
) -> tuple[Array, Array, Any]:
    """Each row's loss, the gradient of their sum in the point, and each row's in its inputs.

    `inputs` is a matrix with a column for each row, or a list of that matrix's rows. A row's loss
    depends on its own inputs alone.
    """
    if mode == "reverse":
        values, back = jax.vjp(losses, point, inputs)
        return values, *back(jnp.ones_like(values))

    matrix, like = jnp.asarray(inputs), list if isinstance(inputs, list) else jnp.asarray

    def along(axis: Array) -> tuple[Array, Array]:
        tangents = (
            axis[: len(point)],
            like(jnp.broadcast_to(axis[len(point) :, None], matrix.shape)),
        )
        return jax.jvp(losses, (point, inputs), tangents)

    values, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(point) + len(inputs)))
    return values, slopes[: len(point)].sum(axis=1), like(slopes[len(point) :])
