"""A bound on the rounding error of a program's result.

Each operation rounds its result v by up to ε|v|, which changes the program's result f by that times
∂f/∂v. One reverse pass gives those derivatives for all operations at once.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.jaxprs import EquationRule
from mle_jax.tracing.nodes import JaxprEqn, Var
from mle_jax.tracing.program import Program

# These only move numbers or change their sign.
_EXACT = {
    *("slice", "dynamic_slice", "gather", "concatenate", "stack", "split", "pad", "select_n"),
    *("reshape", "squeeze", "transpose", "rev", "broadcast_in_dim", "copy", "convert_element_type"),
    *("neg", "abs", "sign", "max", "min", "reduce_max", "reduce_min", "stop_gradient"),
}
# A number beyond this or its reciprocal is close to making a derivative overflow.
_EXTREME = 1e100


def rounding_effects(
    program: Program,
    constants: Sequence[Array],
    point: Array,
    columns: Sequence[Array],
    weights: Array,
    rule: EquationRule,
) -> Array:
    """Two numbers about the weighted sum of the rows' results.

    The first is the most that rounding changes it, to first order. The second is how much of it
    rests on numbers that are about to underflow or overflow.
    A loop, or a function with its own derivatives, counts as one operation.
    """
    computed = (v for eqn in program.eqns if eqn.primitive.name not in _EXACT for v in eqn.outvars)
    rounded: list[Array] = [v for v in computed if v in program.from_point and _is_inexact(v)]
    # What needs no row is rounded once for all rows, so its effects on them may cancel.
    axes = [0 if var in program.from_row else None for var in rounded]

    def of_row(errors: list[Array], row: Sequence[Array]) -> tuple[Array, list[Array]]:
        error_of, sizes = dict(zip(rounded, errors, strict=True)), {}

        def with_errors(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
            results = dict(zip(eqn.outvars, rule(eqn, inputs), strict=True))
            sizes.update({var: abs(results[var]) for var in results if var in error_of})
            return [v + error_of[var] if var in error_of else v for var, v in results.items()]

        return program(constants, point, row, with_errors), [sizes[var] for var in rounded]

    def total(errors: list[Array]) -> tuple[Array, list[Array]]:
        of_rows = jax.vmap(of_row, (axes, 0), (0, axes), axis_size=len(weights))
        logs, sizes = of_rows(errors, columns)
        return jnp.sum(weights * logs), sizes

    zeros = [
        jnp.zeros((len(weights),) * (axis == 0) + jaxprs.shape(var), var.aval.dtype)
        for var, axis in zip(rounded, axes, strict=True)
    ]
    totals, eps = jnp.zeros(2, program.dtype), jnp.finfo(program.dtype).eps
    for slope, size in zip(*jax.grad(total, has_aux=True)(zeros), strict=True):
        # A branch that `where` discards has no effect, whatever its size.
        effect = jnp.where(jnp.isfinite(size * abs(slope)), size * abs(slope), 0.0)
        is_extreme = (size < 1 / _EXTREME) | (size > _EXTREME)
        totals += jnp.array([eps * effect.sum(), effect.sum(where=is_extreme)])
    return totals


def _is_inexact(var: Var) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.inexact)
