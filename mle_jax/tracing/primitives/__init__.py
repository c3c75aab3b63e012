"""JAX's primitives as NumPy functions, for programs that run too seldom to be worth compiling."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from mle_jax.tracing.in_numpy import _ELEMENTWISE, PRIMITIVES

BROADCASTING: frozenset[str] = frozenset([*_ELEMENTWISE, "integer_pow", "round"])
ELEMENT_COSTS: Mapping[str, int] = {"exp": 5, "log": 5, "pow": 20, "lgamma": 25, "digamma": 25}
_DTYPES = ("float64", "float32", "int64", "int32", "bool")
_UNCAST = ("slice", "reshape", "squeeze", "transpose", "concatenate")


def in_numpy(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """The NumPy function of an equation's inputs, or None if the table lacks it."""
    name, params = eqn.primitive.name, eqn.params
    dtypes: list[Any] = [getattr(var.aval, "dtype", "") for var in eqn.outvars]
    if name not in PRIMITIVES or any(str(dtype) not in _DTYPES for dtype in dtypes):
        return None
    function = PRIMITIVES[name]
    if name in _UNCAST:
        return lambda *inputs: function(params, *inputs)
    if eqn.primitive.multiple_results:
        return lambda *inputs: list(map(np.asarray, function(params, *inputs), dtypes))
    return lambda *inputs: np.asarray(function(params, *inputs), dtypes[0])
