"""JAX's primitives as NumPy functions, for programs that run too seldom to be worth compiling.

Where NumPy and XLA differ at an edge, such as an index out of range, the functions follow XLA on a
CPU. They never write to an input, and expect to run under `np.errstate(all="ignore")`.
"""

from collections.abc import Mapping

import numpy as np

from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives import (
    elementwise,
    high_level,
    indexing,
    linalg,
    reductions,
    shapes,
    special,
)
from mle_jax.tracing.primitives.equations import Function, PrimitiveTable

TABLE: PrimitiveTable = {
    name: prepare
    for module in (elementwise, special, shapes, reductions, indexing, linalg, high_level)
    for name, prepare in module.TABLE.items()
}
# The functions of these primitives also take inputs that only broadcast against each other.
BROADCASTING: frozenset[str] = frozenset([*elementwise.TABLE, *special.TABLE])

# A float64 element of a primitive's result takes about this many nanoseconds, and others take about
# 1. A scatter's figure is for an element of its updates, and a factorization's for small matrices.
ELEMENT_COSTS: Mapping[str, int] = {
    name: cost
    for cost, names in {
        2: """exp exp2 expm1 log log2 log1p pow logistic rsqrt cbrt tan sinh cosh tanh
            asin acos atan atan2 asinh acosh atanh asinpi acospi atanpi atan2pi""",
        3: "rem round gather cumsum cumprod cummax cummin",
        5: "nextafter scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max",
        10: "sin cos erf erfc erf_inv lgamma digamma cholesky triangular_solve",
        20: "sinpi cospi tanpi polygamma",
        30: "bessel_i0e bessel_i1e cumlogsumexp sort top_k",
        100: "igamma igammac eigh qr",
        200: "zeta regularized_incomplete_beta",
        300: "lu lu_pivots_to_permutation svd",
    }.items()
    for name in names.split()
}
# An element takes this many nanoseconds in a function of Python's `math`.
_COST_IN_PYTHON = 60

_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfdFD"))


def element_cost(eqn: JaxprEqn) -> int:
    """The nanoseconds that each element of an equation takes in `in_numpy`'s function."""
    if special.is_in_python(eqn):
        return _COST_IN_PYTHON
    return ELEMENT_COSTS.get(eqn.primitive.name, 1)


def in_numpy(eqn: JaxprEqn) -> Function | None:
    """The NumPy function of an equation's inputs, or None if the table lacks it.

    The function returns an array, or a sequence of them if the primitive has multiple results.
    Inputs may have any strides, and a value of shape () may be a NumPy scalar.
    """
    prepare = TABLE.get(eqn.primitive.name)
    dtypes = {getattr(var.aval, "dtype", None) for var in (*eqn.invars, *eqn.outvars)}
    return prepare(eqn) if prepare and dtypes <= _DTYPES else None
