"""The exact information inside `jax.grad`, `jit` or `vmap`, at the caller's own precision."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import as_parts
from mle_jax.efficiency.quadrature.exact import (
    MOST_HINTS,
    outcome_field,
    row_integrand,
    with_outcome,
)
from mle_jax.efficiency.quadrature.integration import Effort, Moments, lost_at_edges
from mle_jax.efficiency.quadrature.supports import Support
from mle_jax.parameters import Parameters
from mle_jax.results import Array, trees
from mle_jax.tracing import Density, has_switches

# There is no second attempt, and reverse mode keeps every panel.
_EFFORT = Effort(3, 96)
_ROWS_AT_ONCE = 64
# A mass that is further from 1 shows that float32 has lost the density's digits.
_WORST_MASS = 1e-4


def is_traced(*given: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))


def stand_in(tree: Any) -> Any:
    """With zeros in place of each traced leaf."""

    def concrete(_: Any, leaf: Any) -> Any:
        return np.zeros(leaf.shape, leaf.dtype) if is_traced(leaf) else leaf

    return trees.map_with_path(concrete, tree) if is_traced(tree) else tree


def information(
    log_density: Any,
    parameters: Parameters,
    params: Any,
    covariates: Any,
    support: Any,
    outcome: Any,
) -> Array:
    """In the free coordinates. It is NaN where the bound would not apply.

    `parameters` is of the `stand_in` for `params`.
    """
    dtype, support = jnp.result_type(float), Support.of(support)
    table, path = with_outcome(stand_in(covariates), outcome, support)
    density = Density.trace(log_density, parameters, table, dtype)
    slot, point = outcome_field(density, path), jnp.asarray(parameters.start, dtype)
    for at, leaf in trees.leaves_with_path(params):
        if is_traced(leaf):
            point = point.at[parameters.coordinates_at(at)].set(jnp.ravel(leaf).astype(dtype))
    traced = dict(trees.leaves_with_path(covariates)) if is_traced(covariates) else {}
    columns = []
    for field in density.fields:
        if not is_traced(own := traced.get(field.path)):
            own = np.array(table.columns[field.path].values())
        columns.append(jnp.asarray(as_parts(own) if field.is_complex else own, field.dtype))
    hints = jnp.resize(trees.ravel(parameters.tree(point), jnp).astype(dtype), (MOST_HINTS,))

    def moments(point: Array, columns: Any) -> Moments:
        def of_row(row: Any) -> Moments:
            at = (
                density,
                slot,
                density.constants,
                row,
                point,
                jnp.eye(len(point), dtype=dtype),
            )
            return row_integrand(*at, is_differentiated=True).moments(support, hints, _EFFORT)

        return jax.lax.map(
            jax.checkpoint(of_row), columns, batch_size=min(_ROWS_AT_ONCE, len(table))
        )

    found, tolerance = jax.jit(moments)(point, columns), 30 * float(jnp.finfo(dtype).eps) ** 0.42
    matrix = found.information.mean(axis=0) * jnp.where(_holds(found, tolerance), 1.0, jnp.nan)
    if not has_switches(density):
        return matrix
    # The mean score stays 0, unless a kink moves. The derivative would miss what that adds.
    sizes, point, columns = jax.lax.stop_gradient((found.sizes.mean(axis=0)[1:], point, columns))
    units = jnp.where(sizes > 0, sizes**-0.5, 0.0)
    move = units * jnp.asarray(2 + np.cos(np.arange(len(units))), dtype)
    change = jax.jvp(jax.jit(lambda at: moments(at, columns).mean), (point,), (move,))[1]
    return _with_tangents_times(
        matrix, jnp.where(abs(change * units).max() < 100 * tolerance, 1.0, jnp.nan)
    )


def _holds(found: Moments, tolerance: float) -> Array:
    sizes, errors = found.sizes.mean(axis=0), found.errors.mean(axis=0)
    holds = (abs(found.sizes[:, 0] - 1) < min(tolerance, _WORST_MASS)).all()
    holds &= (errors <= tolerance * sizes).all()
    holds &= (lost_at_edges(jax.tree.map(lambda each: each.mean(axis=0), found)) < tolerance).all()
    is_centred = (found.mean**2).mean(axis=0) <= (10 * tolerance) ** 2 * sizes[1:]
    return holds & is_centred.all() & (found.jumps < 10 * tolerance).all()


@jax.custom_jvp
def _with_tangents_times(matrix: Array, factor: Array) -> Array:
    return matrix


_with_tangents_times.defjvps(lambda tangent, _, matrix, factor: tangent * factor, None)
