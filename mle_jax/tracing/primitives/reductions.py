"""Reductions, cumulative reductions and sorting."""

from functools import partial

import numpy as np

from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.elementwise import total_order
from mle_jax.tracing.primitives.equations import Function, PrimitiveTable, inverse, operand, result
from mle_jax.tracing.primitives.shapes import along

# NumPy takes ten times as long to reduce an array whose innermost axis is short. From this many
# elements on, it pays to avoid that.
_FEWEST_TO_REARRANGE = 200


def _reduce(ufunc: np.ufunc, eqn: JaxprEqn) -> Function | None:
    x, axes = operand(eqn), tuple(eqn.params["axes"])
    if ufunc.identity is None and x.dtype.kind == "c":
        return None
    reduce = partial(ufunc.reduce, axis=axes, dtype=x.dtype)
    if ufunc.identity is None and not x.size:
        return partial(reduce, initial=_extremes(x.dtype)[ufunc is np.minimum])
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if x.size < _FEWEST_TO_REARRANGE or x.size in (max(x.shape), result(eqn).size) or not kept:
        return reduce
    if ufunc is np.add and x.dtype.kind == "f":
        return _sum_by_products(x.shape, x.dtype, kept, axes)
    longest = x.shape.index(max(x.shape))
    return lambda x: reduce(np.ascontiguousarray(x.swapaxes(longest, -1)).swapaxes(longest, -1))


def _extremes(dtype: np.dtype) -> tuple[Array, Array]:
    """The least and the greatest value of a dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


def _sum_by_products(
    shape: tuple[int, ...], dtype: np.dtype, kept: list[int], axes: tuple[int, ...]
) -> Function:
    """A sum as products with vectors of ones, which BLAS does quickly in either memory order."""
    # The longest axes come last, so that each product is of a few large matrices.
    kept, summed = sorted(kept, key=shape.__getitem__), sorted(axes, key=shape.__getitem__)
    permutation, back = kept + summed, inverse(kept)
    vectors = [np.ones(shape[axis], dtype) for axis in reversed(summed)]

    def total(x: Array) -> Array:
        x = x.transpose(permutation)
        for ones in vectors:
            x = x @ ones
        return x.transpose(back)

    return total


def _arg_extreme(find: Function, eqn: JaxprEqn) -> Function:
    (axis,), dtype = eqn.params["axes"], result(eqn).dtype
    return lambda x: find(x, axis).astype(dtype)


def _cumulative(ufunc: np.ufunc, eqn: JaxprEqn) -> Function | None:
    axis, dtype = eqn.params["axis"], result(eqn).dtype
    if dtype.kind == "c" and ufunc not in (np.add, np.multiply):
        return None
    direction = along(axis, slice(None, None, -1 if eqn.params["reverse"] else 1))
    return lambda x: ufunc.accumulate(x[direction], axis, dtype)[direction]


def _sort(eqn: JaxprEqn) -> Function | None:
    axis, keys = eqn.params["dimension"], eqn.params["num_keys"]
    if any(operand(eqn, key).dtype.kind == "c" for key in range(keys)):
        return None

    def sort(*operands: Array) -> list[Array]:
        order = np.lexsort(operands[keys - 1 :: -1], axis)
        return [np.take_along_axis(x, order, axis) for x in operands]

    return sort


def _top_k(eqn: JaxprEqn) -> Function:
    axis, dtype = eqn.params["axis"], result(eqn, 1).dtype
    first = along(axis, slice(eqn.params["k"]))

    def top_k(x: Array) -> tuple[Array, Array]:
        # Inverting the bits reverses the order, and leaves the first of equal elements first.
        order = np.argsort(~total_order(x), axis, stable=True)[first]
        return np.take_along_axis(x, order, axis), order.astype(dtype)

    return top_k


_ARITHMETIC: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}

TABLE: PrimitiveTable = {
    **{f"reduce_{name}": partial(_reduce, ufunc) for name, ufunc in _ARITHMETIC.items()},
    **{f"cum{name}": partial(_cumulative, ufunc) for name, ufunc in _ARITHMETIC.items()},
    "reduce_and": partial(_reduce, np.bitwise_and),
    "reduce_or": partial(_reduce, np.bitwise_or),
    "reduce_xor": partial(_reduce, np.bitwise_xor),
    "cumlogsumexp": partial(_cumulative, np.logaddexp),
    "argmax": partial(_arg_extreme, np.argmax),
    "argmin": partial(_arg_extreme, np.argmin),
    "sort": _sort,
    "top_k": _top_k,
}
