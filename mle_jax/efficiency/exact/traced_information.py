"""The exact information inside `jax.grad`, `jit` or `vmap`, at the caller's own precision."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import as_parts
from mle_jax.efficiency.ties import generic_direction
from mle_jax.parameters import Parameters
from mle_jax.quadrature.exact import (
    MOST_HINTS,
    outcome_field,
    row_integrand,
    with_outcome,
)
from mle_jax.quadrature.integration import (
    ERROR_POWER,
    PanelBudget,
    ScoreIntegrals,
    lost_at_edges,
)
from mle_jax.quadrature.supports import Support, SupportLike
from mle_jax.results import Array, Path, trees
from mle_jax.tracing import Density, has_switches

# This lies between the quick and the thorough budget: a trace has no second attempt, and reverse
# mode keeps every panel in memory.
_BUDGET = PanelBudget(peaks=3, panels=96)
_ROWS_AT_ONCE = 64
# A total probability further from 1 shows that float32 has lost the density's digits.
_WORST_MASS = 1e-4


def is_traced(*given: Any) -> bool:
    """Whether any leaf of these trees is being traced by JAX."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))


def stand_in(tree: Any) -> Any:
    """The tree with zeros in place of each traced leaf."""

    def concrete(_: Path, leaf: Array) -> Array:
        return np.zeros(leaf.shape, leaf.dtype) if is_traced(leaf) else leaf

    return trees.map_with_path(concrete, tree) if is_traced(tree) else tree


def information(
    log_density: Any,
    parameters: Parameters,
    params: Any,
    covariates: Any,
    support: SupportLike,
    outcome: str | None,
) -> Array:
    """The information in free coordinates. It is NaN where the bound would not apply.

    `parameters` describes `stand_in(params)`, so the traced values are taken from `params`.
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
        if not is_traced(column := traced.get(field.path)):
            column = np.array(table.columns[field.path].values())
        columns.append(jnp.asarray(as_parts(column) if field.is_complex else column, field.dtype))
    hints = jnp.resize(trees.ravel(parameters.tree(point), jnp).astype(dtype), (MOST_HINTS,))

    def moments(point: Array, columns: list[Array]) -> ScoreIntegrals:
        def of_row(row: list[Array]) -> ScoreIntegrals:
            integrand = row_integrand(density, slot, row, point, jnp.eye(len(point), dtype=dtype))
            return replace(integrand, is_differentiated=True).moments(support, hints, _BUDGET)

        size = min(_ROWS_AT_ONCE, len(table))
        return jax.lax.map(jax.checkpoint(of_row), columns, batch_size=size)

    rows = jax.jit(moments)(point, columns)
    tolerance = 30 * float(jnp.finfo(dtype).eps) ** ERROR_POWER
    matrix = rows.information.mean(axis=0) * jnp.where(_holds(rows, tolerance), 1.0, jnp.nan)
    if not has_switches(density):
        return matrix
    # The mean score stays 0, unless a kink moves. The derivative would miss what that adds.
    sizes, point, columns = jax.lax.stop_gradient((rows.sizes.mean(axis=0)[1:], point, columns))
    units = jnp.where(sizes > 0, sizes**-0.5, 0.0)
    move = units * jnp.asarray(generic_direction(len(units)), dtype)
    change = jax.jvp(jax.jit(lambda at: moments(at, columns).mean), (point,), (move,))[1]
    is_smooth = abs(change * units).max() < 100 * tolerance
    return _with_tangents_times(matrix, jnp.where(is_smooth, 1.0, jnp.nan))


def _holds(rows: ScoreIntegrals, tolerance: float) -> Array:
    """Whether the integrals of the rows have settled, and meet the conditions of the bound."""
    sizes, errors = rows.sizes.mean(axis=0), rows.errors.mean(axis=0)
    holds = (abs(rows.sizes[:, 0] - 1) < min(tolerance, _WORST_MASS)).all()
    holds &= (errors <= tolerance * sizes).all()
    holds &= (lost_at_edges(jax.tree.map(lambda each: each.mean(axis=0), rows)) < tolerance).all()
    is_centred = (rows.mean**2).mean(axis=0) <= (10 * tolerance) ** 2 * sizes[1:]
    return holds & is_centred.all() & (rows.jumps < 10 * tolerance).all()


@jax.custom_jvp
def _with_tangents_times(matrix: Array, factor: Array) -> Array:
    """Return `matrix`, with its derivatives multiplied by `factor`."""
    return matrix


_with_tangents_times.defjvps(lambda tangent, _, matrix, factor: tangent * factor, None)
