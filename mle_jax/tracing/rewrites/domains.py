"""Keeping probabilities and rates in their range.

`xlogy(0, y)` and `xlog1py(0, y)` are 0 for any y, which is how `bernoulli.logpmf(1, 1.6)` and
`poisson.logpmf(0, -2)` come out finite, and higher than any valid value.
"""

import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.nodes import JaxprEqn

# Each function's logarithm is defined from this value of y on.
_LOWEST = {"xlogy": 0.0, "xlog1py": -1.0}
# Rounding alone may take a probability this many machine epsilons out of its range.
_ROUNDING = 4


def within_domains(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A rule that makes `xlogy` and `xlog1py` NaN outside their domain, even where x is 0.

    The result is not -inf, which a mixture would take for a component of weight 0.
    """
    if (lowest := _LOWEST.get(jaxprs.library_function(eqn))) is not None:
        (result,) = jaxprs.bind(eqn, inputs)
        is_outside = inputs[-1] < lowest - _ROUNDING * jnp.finfo(result.dtype).eps
        return [jnp.where(is_outside, jnp.nan, result)]
    is_around = any(jaxprs.library_function(inner) in _LOWEST for inner in jaxprs.calls([eqn]))
    if is_around and not eqn.primitive.name.startswith("custom_"):
        return jaxprs.bind_through(eqn, inputs, within_domains)
    return jaxprs.bind(eqn, inputs)
