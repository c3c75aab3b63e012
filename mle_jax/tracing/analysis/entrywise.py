"""One entry of a function's result, at the cost of that entry alone where the trace allows.

Giving each of m entries its own argument would otherwise cost m² operations.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import Literal, Var

ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow", "integer_pow"),
    *("square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "logistic", "tanh", "sin", "cos"),
    *("erf", "erfc", "erf_inv", "lgamma", "convert_element_type", "copy", "select_n"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"),
}


def entrywise(function: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
    """`(x, position) -> function(x)[position]`, for a function that returns a vector."""

    def one(x: Array, position: Array) -> Array:
        nested = jax.make_jaxpr(lambda x: function(x))(x)
        traced = jaxprs.rewritten(nested, jaxprs.opening)
        jaxpr = traced.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, x], strict=True))
        makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        entries: dict[Var, Array] = {}

        def whole(atom: jaxprs.Atom) -> Array:
            return jnp.asarray(jaxprs.evaluate(jaxpr.eqns, known, [atom])[0])

        def entry(atom: jaxprs.Atom) -> Array:
            if isinstance(atom, Literal):
                return atom.val
            if atom not in entries:
                entries[atom] = computed(atom)
            return entries[atom]

        def computed(var: Var) -> Array:
            shape, eqn = jaxprs.shape(var), makers.get(var)
            if jaxprs.size(var) == 1:
                return whole(var).reshape(())
            name = eqn.primitive.name if eqn else ""
            sizes = {jaxprs.size(atom) for atom in eqn.invars} if eqn else set()
            if eqn and name in ELEMENTWISE and sizes <= {1, jaxprs.size(var)}:
                return jaxprs.bind(eqn, list(map(entry, eqn.invars)))[0]
            if eqn and name == "broadcast_in_dim" and sizes == {1}:
                return entry(eqn.invars[0])
            if eqn and name == "dot_general" and len(shape) == 1:
                (axes, _), (batch, _) = eqn.params["dimension_numbers"]
                if axes == (1,) and not batch and len(jaxprs.shape(eqn.invars[0])) == 2:
                    return whole(eqn.invars[0])[position] @ whole(eqn.invars[1])
            return whole(var).ravel()[position]

        return entry(jaxpr.outvars[0])

    return one
