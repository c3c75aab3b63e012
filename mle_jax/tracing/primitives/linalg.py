"""Products, factorizations and triangular solves, of matrices and of batches of them."""

import math
from functools import partial
from typing import Literal

import numpy as np

from mle_jax.lazy import scipy_linalg
from mle_jax.results import Array
from mle_jax.tracing.nodes import JaxprEqn
from mle_jax.tracing.primitives.equations import (
    Function,
    PrimitiveTable,
    memory_order,
    operand,
    result,
)

# A call of BLAS takes as long as this many multiplications in `einsum`.
_MULTIPLICATIONS_PER_CALL = 200
# `einsum` loops over the batch innermost, which pays from this many matrices on.
_FEWEST_FOR_EINSUM = 32
# Up to this order, substituting with NumPy spares a small fit the import of `scipy.linalg`.
_LARGEST_TO_SUBSTITUTE = 8


def _dot_general(eqn: JaxprEqn) -> Function:
    left, right, out = operand(eqn, 0), operand(eqn, 1), result(eqn)
    (left_summed, right_summed), (left_batch, right_batch) = eqn.params["dimension_numbers"]
    rows = [axis for axis in range(left.ndim) if axis not in (*left_summed, *left_batch)]
    columns = [axis for axis in range(right.ndim) if axis not in (*right_summed, *right_batch)]
    left_order = [*left_batch, *rows, *left_summed]
    right_order = [*right_batch, *right_summed, *columns]
    b, m, k = (math.prod(left.shape[a] for a in axes) for axes in (left_batch, rows, left_summed))
    n, shape = math.prod(right.shape[axis] for axis in columns), out.shape

    product: Function = np.matmul
    left_shape, right_shape = ((b, m, k), (b, k, n)) if b != 1 else ((m, k), (k, n))
    if k == 1:
        product, batch = partial(np.multiply, order=memory_order(shape)), len(left_batch)
        left_shape = shape[: batch + len(rows)] + (1,) * len(columns)
        right_shape = shape[:batch] + (1,) * len(rows) + shape[batch + len(rows) :]
    elif b >= _FEWEST_FOR_EINSUM and m * k * n <= _MULTIPLICATIONS_PER_CALL:
        product = _small_products

    def dot(x: Array, y: Array) -> Array:
        x = x.transpose(left_order).reshape(left_shape)
        return product(x, y.transpose(right_order).reshape(right_shape)).reshape(shape)

    if left.dtype == right.dtype == out.dtype:
        return dot
    return lambda x, y: dot(x.astype(out.dtype), y.astype(out.dtype))


def _small_products(x: Array, y: Array) -> Array:
    return np.einsum("bik,bkj->bij", np.asfortranarray(x), np.asfortranarray(y), order="F")


def _each_matrix(function: Function, eqn: JaxprEqn) -> Function:
    """A loop over the batch, for a function that takes single matrices and returns a sequence."""
    batch = operand(eqn).shape[:-2]
    results = [result(eqn, position) for position in range(len(eqn.outvars))]

    def loop(*inputs: Array) -> Array:
        outputs = [np.empty(aval.shape, aval.dtype) for aval in results]
        for index in np.ndindex(batch):
            for output, value in zip(outputs, function(*[x[index] for x in inputs]), strict=True):
                output[index] = value
        return outputs if eqn.primitive.multiple_results else outputs[0]

    return loop


def _nan_on_failure(factor: Function, eqn: JaxprEqn) -> Function:
    """A factorization that gives NaN for each matrix that fails, as XLA's does. NumPy raises."""

    def one(a: Array) -> Array:
        try:
            return factor(a)
        except np.linalg.LinAlgError:
            return [np.nan] * len(eqn.outvars)

    def whole_batch(a: Array) -> Array:
        try:
            factors = factor(a)
        except np.linalg.LinAlgError:
            return _each_matrix(one, eqn)(a)
        return factors if eqn.primitive.multiple_results else factors[0]

    return whole_batch


def _cholesky(eqn: JaxprEqn) -> Function:
    return _nan_on_failure(lambda a: [np.linalg.cholesky(a)], eqn)


def _eigh(eqn: JaxprEqn) -> Function | None:
    if eqn.params["subset_by_index"] not in (None, (0, operand(eqn).shape[-1])):
        return None
    triangle: Literal["L", "U"] = "L" if eqn.params["lower"] else "U"
    return _nan_on_failure(lambda a: np.linalg.eigh(a, triangle)[::-1], eqn)


def _qr(eqn: JaxprEqn) -> Function | None:
    mode: Literal["complete", "reduced"] = "complete" if eqn.params["full_matrices"] else "reduced"
    factor = partial(np.linalg.qr, mode=mode)
    return None if eqn.params["pivoting"] else _nan_on_failure(factor, eqn)


def _svd(eqn: JaxprEqn) -> Function | None:
    def svd(a: Array) -> Array:
        # LAPACK may never return from an infinite entry.
        if not np.isfinite(a).all():
            raise np.linalg.LinAlgError
        if not eqn.params["compute_uv"]:
            return [np.linalg.svdvals(a)]
        u, s, vh = np.linalg.svd(a, eqn.params["full_matrices"])
        return s, u, vh

    return _nan_on_failure(svd, eqn) if eqn.params["subset_by_index"] is None else None


def _lu(eqn: JaxprEqn) -> Function | None:
    getrf = scipy_linalg.get_lapack_funcs("getrf", dtype=operand(eqn).dtype)

    def lu(a: Array) -> Array:
        factors, pivots, _ = getrf(a)
        return factors, pivots, _permutation(pivots, len(a))

    return _each_matrix(lu, eqn) if operand(eqn).size else None


def _permutation(pivots: Array, size: int) -> list[int]:
    """The order of the rows after LAPACK's swaps."""
    rows = list(range(size))
    for row, pivot in enumerate(pivots.tolist()):
        if 0 <= pivot < size:
            rows[row], rows[pivot] = rows[pivot], rows[row]
    return rows


def _lu_pivots_to_permutation(eqn: JaxprEqn) -> Function:
    shape, dtype = result(eqn).shape, result(eqn).dtype
    return lambda pivots: np.array(
        [_permutation(pivots[index], shape[-1]) for index in np.ndindex(shape[:-1])], dtype
    ).reshape(shape)


def _triangular_solve(eqn: JaxprEqn) -> Function:
    params, a = eqn.params, operand(eqn)
    # x a = b is solved as a' x' = b'.
    is_left, is_transposed = params["left_side"], params["transpose_a"] == params["left_side"]
    is_lower, is_unit = params["lower"] != is_transposed, params["unit_diagonal"]
    is_conjugated, order = params["conjugate_a"] and a.dtype.kind == "c", a.shape[-1]

    def solve(a: Array, b: Array) -> Array:
        a = a.conj() if is_conjugated else a
        a, b = a.mT if is_transposed else a, b if is_left else b.mT
        if order <= _LARGEST_TO_SUBSTITUTE or a.ndim > 2 or not b.size:
            x = _substituted(a, b, is_lower, is_unit)
        else:
            trsm = scipy_linalg.get_blas_funcs("trsm", dtype=a.dtype)
            x = trsm(1, a, b, lower=is_lower, diag=is_unit)
        return x if is_left else x.mT

    return solve


def _substituted(a: Array, b: Array, is_lower: bool, is_unit: bool) -> Array:
    """Forward or back substitution, for a whole batch at once."""
    x, order = np.array(b, order=memory_order(b.shape)), a.shape[-1]
    for i in range(order) if is_lower else reversed(range(order)):
        row, later = slice(i, i + 1), slice(i + 1, order) if is_lower else slice(i)
        if not is_unit:
            x[..., row, :] /= a[..., row, row]
        x[..., later, :] -= a[..., later, row] * x[..., row, :]
    return x


TABLE: PrimitiveTable = {
    "dot_general": _dot_general,
    "cholesky": _cholesky,
    "eigh": _eigh,
    "qr": _qr,
    "svd": _svd,
    "lu": _lu,
    "lu_pivots_to_permutation": _lu_pivots_to_permutation,
    "triangular_solve": _triangular_solve,
}
