"""Making each lookup of a long parameter a plain one, which reads the parameter as it stands.

`exp(a)[i]` becomes `exp(a[i])`, so a row costs one entry and not all. A fill value for indices out
of range is put in afterwards.
"""

import jax
import jax.numpy as jnp

from mle_jax.results import Array
from mle_jax.tracing import jaxprs
from mle_jax.tracing.analysis.entrywise import ELEMENTWISE
from mle_jax.tracing.analysis.predictors import is_lookup
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.nodes import JaxprEqn

_MODES = jax.lax.GatherScatterMode


def with_plain_lookups(closed: Jaxpr, constants: int) -> Jaxpr:
    """The program with plain lookups. Its inputs are `constants` constants, a point and a row."""
    jaxpr = closed.jaxpr
    point, *row = jaxpr.invars[constants:]
    from_point = jaxprs.downstream(jaxpr.eqns, [point])
    data_only = jaxprs.downstream(jaxpr.eqns, row) - from_point
    makers = {eqn.outvars[0]: eqn for eqn in jaxpr.eqns if eqn.primitive.name in ELEMENTWISE}

    def is_indirect(eqn: JaxprEqn) -> bool:
        return is_lookup(eqn, data_only, from_point) and (eqn.invars[0] in makers or _fills(eqn))

    if not any(map(is_indirect, jaxpr.eqns)):
        return closed
    values: dict[JaxprEqn, list[Array]] = {}

    def looked_up(lookup: JaxprEqn, atom: jaxprs.Atom, value: Array) -> Array:
        """The looked-up entries of a value, with elementwise operations applied to them alone."""
        if not jaxprs.shape(atom):
            return value
        maker = makers.get(atom) if atom in from_point else None
        if maker and {*map(jaxprs.shape, maker.invars)} <= {(), jaxprs.shape(atom)}:
            pairs = zip(maker.invars, values[maker], strict=True)
            return jaxprs.bind(maker, [looked_up(lookup, *pair) for pair in pairs])[0]
        clipped = {"mode": _MODES.CLIP, "fill_value": None} if _fills(lookup) else {}
        return jaxprs.bind(lookup, [value, *values[lookup][1:]], **clipped)[0]

    def rule(eqn: JaxprEqn, inputs: list[Array]) -> list[Array]:
        values[eqn] = inputs
        if not is_indirect(eqn):
            return jaxprs.bind(eqn, inputs)
        entries = looked_up(eqn, eqn.invars[0], inputs[0])
        if not _fills(eqn):
            return [entries]
        trues = jnp.ones(jaxprs.shape(eqn.invars[0]), bool)
        (is_inside,) = jaxprs.bind(eqn, [trues, *inputs[1:]], fill_value=False)
        return [jnp.where(is_inside, entries, jnp.asarray(eqn.params["fill_value"], entries.dtype))]

    return jaxprs.rewritten(closed, rule)


def _fills(lookup: JaxprEqn) -> bool:
    """Whether a lookup gives a fill value for an index out of range."""
    return lookup.params.get("mode") == _MODES.FILL_OR_DROP
