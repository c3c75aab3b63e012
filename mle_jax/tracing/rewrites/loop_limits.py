"""A limit on the turns of each open-ended loop, so that a search may try extreme parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.reuse.lifting import made_anew


def with_loop_limit(function: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel with one more constant: the limit. A loop that reaches it gives NaN.

    Take derivatives first, since this drops custom rules.
    """

    def limited(constants: list[Array], *arguments: Any) -> Any:
        rule = partial(_limiting, constants[-1])
        return jaxprs.transformed(function, rule)(constants[:-1], *arguments)

    return limited


def _limiting(limit: Array, eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    name, rule = eqn.primitive.name, partial(_limiting, limit)
    if not any(each.primitive.name == "while" for each in jaxprs.calls([eqn])):
        return jaxprs.bind(eqn, inputs)
    if name == "while":
        return _while(limit, eqn, inputs)
    if name in ("scan", "cond"):
        bodies = jaxprs.called_by(eqn)
        return made_anew(eqn, inputs, [lambda *at, b=b: jaxprs.call(b, at, rule) for b in bodies])
    return (
        jaxprs.bind_through(eqn, inputs, rule)
        if name in jaxprs.PLAIN_CALLS
        else jaxprs.bind(eqn, inputs)
    )


def _while(limit: Array, eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """Under `vmap`, the condition has an entry for each of the leading axes of the state."""
    params, rule = eqn.params, partial(_limiting, limit)
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def goes_on(state: list[Array]) -> Array:
        return jnp.asarray(jaxprs.call(params["cond_jaxpr"], [*inputs[:first], *state], rule)[0])

    def where(going: Array, new: Array, old: Array) -> Array:
        return jnp.where(going.reshape(going.shape + (1,) * (jnp.ndim(old) - going.ndim)), new, old)

    def turn(carry: tuple[Array, Array, list[Array]]) -> tuple[Array, Array, list[Array]]:
        count, going, state = carry
        new = jaxprs.call(params["body_jaxpr"], [*inputs[first:second], *state], rule)
        new = list(map(partial(where, going), new, state)) if going.ndim else new
        return count + 1, goes_on(new), new

    start = jnp.zeros_like(limit), goes_on(inputs[second:]), inputs[second:]
    _, going, state = jax.lax.while_loop(lambda c: (c[0] < limit) & c[1].any(), turn, start)
    is_float = (jnp.issubdtype(each.dtype, jnp.inexact) for each in state)
    return [where(going, jnp.nan, e) if f else e for e, f in zip(state, is_float, strict=True)]
