"""Finding indices past the end of an array, which JAX clamps without a word."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from mle_jax.likelihood import jaxprs
from mle_jax.likelihood.program import Program
from mle_jax.likelihood.special import is_betaln

_LOOKUPS = ("dynamic_slice", "gather")
_BODIES = {"scan": "jaxpr", "while": "body_jaxpr", "cond": "branches"}


def looks_up(program: Program) -> bool:
    """Whether the program indexes with a value that is not known when it is traced."""
    own = [eqn for eqn in program.eqns if not is_betaln(eqn)]
    return any(eqn.primitive.name in _LOOKUPS for eqn in jaxprs.equations(own))


def mark_clamped(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """A rule that alters whatever an index out of range reads.

    An index that `jnp.where` masks then changes nothing, and so is no error.
    """
    name = eqn.primitive.name
    if name == "jit":
        return jaxprs.call(eqn.params["jaxpr"], inputs, mark_clamped)
    if name in _BODIES:
        bodies = eqn.params[_BODIES[name]]
        marked = tuple(map(_marked, bodies)) if isinstance(bodies, tuple) else _marked(bodies)
        return jaxprs.bind(eqn, inputs, **{_BODIES[name]: marked})
    results = jaxprs.bind(eqn, inputs)
    if name not in _LOOKUPS or eqn.params.get("mode") == jax.lax.GatherScatterMode.CLIP:
        return results
    (found,), (array, *indices) = results, inputs
    room = np.subtract(jnp.shape(array), eqn.params["slice_sizes"])
    if name == "dynamic_slice":
        outside = jnp.any(
            jnp.array([(i < 0) | (i > n) for i, n in zip(indices, room, strict=True)])
        )
    else:
        numbers = eqn.params["dimension_numbers"]
        beyond = [indices[0][..., k] > room[axis] for k, axis in enumerate(numbers.start_index_map)]
        outside = jnp.any(jnp.array(beyond), axis=0) | jnp.any(indices[0] < 0, axis=-1)
        outside = jnp.expand_dims(outside, numbers.offset_dims)
        if eqn.params["fill_value"] is not None and not np.isnan(eqn.params["fill_value"]):
            return results
    altered = ~found if found.dtype.kind != "f" else 0.61 * jnp.nan_to_num(found) + 0.27
    return [jnp.where(outside, altered, found)]


def _marked(body: jaxprs.Jaxpr) -> jaxprs.Jaxpr:
    return jax.make_jaxpr(lambda *inputs: jaxprs.call(body, inputs, mark_clamped))(*body.in_avals)
