"""Functions of `jax.numpy` that JAX 0.12 keeps whole, under one primitive, until it compiles."""

from typing import Any

import numpy as np

from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.equations import Function, PrimitiveTable, operand, result


def _call_hi_primitive(eqn: JaxprEqn) -> Function | None:
    # The operation's class is not public, so one that is renamed is merely compiled.
    operation: Any = eqn.params.get("_prim")
    match type(operation).__name__:
        case "SearchSorted" if operand(eqn).ndim == 1:
            side, dtype = operation.params["side"], result(eqn).dtype
            return lambda ordered, wanted: [np.searchsorted(ordered, wanted, side).astype(dtype)]
        case "Frexp":
            return np.frexp
        case "Ldexp" if np.can_cast(operand(eqn, 1).dtype, np.long):
            return lambda x, exponent: [np.ldexp(x, exponent)]
    return None


TABLE: PrimitiveTable = {"call_hi_primitive": _call_hi_primitive}
