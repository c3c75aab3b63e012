"""Indexing a long parameter before it is transformed: `exp(a)[i]` becomes `exp(a[i])`.

A row then costs one entry and not all, and the lookup of a constrained parameter shows as one.
"""

import math
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var

from mle_jax.tracing import jaxprs
from mle_jax.tracing.entrywise import ELEMENTWISE
from mle_jax.tracing.jaxprs import Jaxpr
from mle_jax.tracing.predictors import is_lookup


def with_lookups_first(closed: Jaxpr, point: Var, row: list[Var]) -> Jaxpr:
    jaxpr = closed.jaxpr
    from_point = jaxprs.downstream(jaxpr.eqns, [point])
    data_only = jaxprs.downstream(jaxpr.eqns, row) - from_point
    makers = {eqn.outvars[0]: eqn for eqn in jaxpr.eqns if eqn.primitive.name in ELEMENTWISE}

    def is_late(eqn: JaxprEqn) -> bool:
        # A fill value stands for the result, and must not be transformed.
        fill = eqn.params.get("fill_value")
        is_plain = fill is None or math.isnan(fill)
        return is_plain and is_lookup(eqn, data_only, from_point) and eqn.invars[0] in makers

    if not any(map(is_late, jaxpr.eqns)):
        return closed
    values: dict[JaxprEqn, list[Any]] = {}

    def looked_up(lookup: JaxprEqn, atom: Any, value: Any) -> Any:
        if not jaxprs.shape(atom):
            return value
        maker = makers.get(atom) if atom in from_point else None
        if maker and {*map(jaxprs.shape, maker.invars)} <= {(), jaxprs.shape(atom)}:
            pairs = zip(maker.invars, values[maker], strict=True)
            return jaxprs.bind(maker, [looked_up(lookup, *pair) for pair in pairs])[0]
        typed = {"fill_value": None} if "fill_value" in lookup.params else {}
        return jaxprs.bind(lookup, [value, *values[lookup][1:]], **typed)[0]

    def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        values[eqn] = inputs
        if is_late(eqn):
            return [looked_up(eqn, eqn.invars[0], inputs[0])]
        return jaxprs.bind(eqn, inputs)

    return jax.make_jaxpr(lambda *inputs: jaxprs.call(closed, inputs, rule))(*closed.in_avals)
